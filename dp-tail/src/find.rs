//! Finds the files that an input's paths, globs and directories name.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::Regex;

use crate::identity::{Inode, Stat};
use crate::{Error, Input, compressed};

/// An input's patterns, ready to use.
pub(crate) struct Finder {
    patterns: Vec<Pattern>,
    name: Option<Regex>,
    excluded_names: Vec<GlobMatcher>,
    excluded_paths: Vec<GlobMatcher>,
}

/// What one search saw.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) files: Vec<(PathBuf, Stat)>,
    /// The directories in which a match could appear.
    pub(crate) directories: Vec<PathBuf>,
    /// What the user should hear of.
    pub(crate) remarks: Vec<String>,
    /// Whether something that may hold matches could not be read.
    pub(crate) incomplete: bool,
}

struct Pattern {
    /// As given, made absolute.
    text: PathBuf,
    /// The part before the first wildcard.
    base: PathBuf,
    /// Empty for a file or a directory.
    parts: Vec<Part>,
}

enum Part {
    Name(OsString),
    Glob(GlobMatcher),
    /// `**`: any number of directories or, at the end, any file below.
    Deep,
}

impl Finder {
    pub(crate) fn new(input: &Input) -> Result<Self, Error> {
        if input.paths.is_empty() {
            return Err(Error::Config("an input has no paths".to_owned()));
        }
        let (mut excluded_names, mut excluded_paths) = (Vec::new(), Vec::new());
        for text in &input.exclude {
            let text = text.trim_end_matches('/');
            if is_relative(text) {
                let here = globset::escape(&absolute(Path::new("."))?.to_string_lossy());
                excluded_paths.push(glob(&absolute(&Path::new(&here).join(text))?)?);
            } else if text.contains('/') {
                excluded_paths.push(glob(text.as_ref())?);
            } else {
                excluded_names.push(glob(text.as_ref())?);
            }
        }
        Ok(Self {
            patterns: input
                .paths
                .iter()
                .map(|path| Pattern::new(path))
                .collect::<Result<_, _>>()?,
            name: input.name.as_deref().map(|text| regex("name", text)).transpose()?,
            excluded_names,
            excluded_paths,
        })
    }

    /// The patterns, with absolute paths.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Path> {
        self.patterns.iter().map(|pattern| pattern.text.as_path())
    }

    /// Whether a search would list a file at `path`.
    pub(crate) fn matches(&self, path: &Path) -> bool {
        self.wants_name(path)
            && !compressed::by_name(path)
            && self.patterns.iter().any(|pattern| {
                let Ok(below) = path.strip_prefix(&pattern.base) else { return false };
                let names: Vec<&OsStr> = below.iter().collect();
                let parts = if pattern.parts.is_empty() { &[Part::Deep] } else { &*pattern.parts };
                (names.is_empty() && pattern.parts.is_empty() || fits(parts, &names))
                    && !path.ancestors().take(names.len() + 1).any(|path| self.excludes(path))
            })
    }

    /// Lists the matching files, without entering the directories in `skip`.
    pub(crate) fn search(&self, skip: &[Inode]) -> Found {
        let mut found = Found::default();
        for Pattern { text, base, parts } in &self.patterns {
            let before = found.files.len();
            let parts = if parts.is_empty() && base.is_dir() { &[Part::Deep] } else { &**parts };
            let mut walk = Walk { finder: self, skip, entered: HashSet::new(), found: &mut found };
            walk.visit(base.clone(), parts);
            if parts.is_empty() || !base.exists() {
                let nearest = base.ancestors().skip(1).find(|path| path.is_dir());
                found.directories.extend(nearest.map(Path::to_owned));
            }
            if Stat::at(base).is_ok_and(|stat| skip.contains(&stat.inode)) {
                found.incomplete = true;
                found.remarks.push(format!(
                    "cannot search {}: the state or the data is kept there; give that a directory \
                     of its own",
                    base.display()
                ));
            } else if found.files.len() == before {
                found.remarks.push(format!("no file matches {}", text.display()));
            }
        }
        found
    }

    fn wants_name(&self, path: &Path) -> bool {
        let name = || path.file_name().unwrap_or_default().as_bytes();
        self.name.as_ref().is_none_or(|pattern| pattern.is_match(name()))
    }

    fn excludes(&self, path: &Path) -> bool {
        self.excluded_names.iter().any(|glob| glob.is_match(path.file_name().unwrap_or_default()))
            || self.excluded_paths.iter().any(|glob| glob.is_match(path))
    }
}

impl Pattern {
    fn new(given: &Path) -> Result<Self, Error> {
        let is_wild = |name: &OsStr| name.as_bytes().iter().any(|byte| b"*?[{".contains(byte));
        let mut base = PathBuf::new();
        let mut parts = Vec::new();
        for name in given {
            // What exists under its very name, such as app[1].log, is meant literally.
            if parts.is_empty() && (!is_wild(name) || base.join(name).exists()) {
                base.push(name);
            } else if name == "**" {
                parts.push(Part::Deep);
            } else if is_wild(name) {
                parts.push(Part::Glob(glob(name.as_ref())?));
            } else {
                parts.push(Part::Name(name.to_owned()));
            }
        }
        Ok(Self { text: absolute(given)?, base: absolute(&Path::new(".").join(base))?, parts })
    }
}

impl Part {
    /// As in a shell, a wildcard does not match a leading dot.
    fn accepts(&self, name: &OsStr) -> bool {
        let hidden = name.as_bytes().starts_with(b".");
        match self {
            Self::Name(own) => own == name,
            Self::Glob(glob) => {
                (!hidden || glob.glob().glob().starts_with('.')) && glob.is_match(name)
            }
            Self::Deep => !hidden,
        }
    }
}

fn fits(parts: &[Part], names: &[&OsStr]) -> bool {
    let ([part, later @ ..], [name, below @ ..]) = (parts, names) else {
        return parts.is_empty() && names.is_empty();
    };
    let deep = matches!(part, Part::Deep);
    part.accepts(name) && (fits(later, below) || deep && fits(parts, below))
        || deep && fits(later, names)
}

struct Walk<'a> {
    finder: &'a Finder,
    skip: &'a [Inode],
    /// With the number of parts still to match. Symbolic links can make loops.
    entered: HashSet<(Inode, usize)>,
    found: &'a mut Found,
}

impl Walk<'_> {
    fn visit(&mut self, path: PathBuf, parts: &[Part]) {
        if self.finder.excludes(&path) {
            return;
        }
        let result = if parts.is_empty() { self.file(&path) } else { self.directory(&path, parts) };
        if let Err(error) = result
            && !is_absent(&error)
        {
            self.found.incomplete = true;
            self.found.remarks.push(format!("cannot read {}: {error}", path.display()));
        }
    }

    fn file(&mut self, path: &Path) -> io::Result<()> {
        if !self.finder.wants_name(path) {
            return Ok(());
        }
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Ok(());
        }
        let why = if !metadata.is_file() {
            "it is not a regular file"
        } else if compressed::by_name(path) {
            "it is compressed"
        } else {
            self.found.files.push((path.to_owned(), Stat::new(&metadata)));
            return Ok(());
        };
        self.found.remarks.push(format!("skipping {}: {why}", path.display()));
        Ok(())
    }

    fn directory(&mut self, path: &Path, parts: &[Part]) -> io::Result<()> {
        let [part, later @ ..] = parts else { return Ok(()) };
        let metadata = fs::metadata(path)?;
        let inode = Stat::new(&metadata).inode;
        if !metadata.is_dir() || self.skip.contains(&inode) {
            return Ok(());
        }
        if !self.entered.insert((inode, parts.len())) {
            return Ok(());
        }
        self.found.directories.push(path.to_owned());
        if let Part::Name(name) = part {
            self.visit(path.join(name), later);
            return Ok(());
        }
        let deep = matches!(part, Part::Deep);
        if deep && !later.is_empty() {
            self.directory(path, later)?;
        }
        // Listed whole before going deeper, so that a search needs one descriptor.
        let mut children = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if part.accepts(&entry.file_name()) {
                children.push((entry.path(), entry.file_type().is_ok_and(|kind| kind.is_file())));
            }
        }
        for (child, is_file) in children {
            if deep && !is_file {
                self.visit(child.clone(), parts);
            }
            if !deep || later.is_empty() {
                self.visit(child, later);
            }
        }
        Ok(())
    }
}

/// Whether the error only says that nothing is there, as for a dangling link.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
}

/// Whether an exclusion is a path that starts at the working directory.
pub(crate) fn is_relative(exclusion: &str) -> bool {
    exclusion.trim_end_matches('/').contains('/') && !exclusion.starts_with(['/', '*'])
}

pub(crate) fn regex(setting: &str, text: &str) -> Result<Regex, Error> {
    Regex::new(text).map_err(|error| {
        Error::Config(format!("`{setting}` must be a regular expression: {error}"))
    })
}

fn glob(text: &Path) -> Result<GlobMatcher, Error> {
    let text = text.to_string_lossy();
    // "*/old/*" is meant to match at any depth.
    let text = if text.starts_with("*/") { format!("*{text}").into() } else { text };
    let glob = GlobBuilder::new(&text).literal_separator(true).build();
    Ok(glob.map_err(|error| Error::Config(error.to_string()))?.compile_matcher())
}

fn absolute(path: &Path) -> Result<PathBuf, Error> {
    let whole = path::absolute(path).map_err(Error::io(format!("resolve {path:?}")))?;
    Ok(whole.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 7] =
        ["a.log", "a.log.1", ".a.log", "b[1].log", "old/c.log", "x/y/d.log", "x/y/e.txt"];

    #[track_caller]
    fn check(pattern: &str, name: Option<&str>, exclude: &[&str], expected: &[&str]) {
        let dir = tempfile::tempdir().unwrap();
        for file in FILES.map(|file| dir.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink("..", dir.path().join("x/y/loop")).unwrap();
        let finder = Finder::new(&Input {
            name: name.map(str::to_owned),
            exclude: exclude.iter().map(|&glob| glob.to_owned()).collect(),
            ..Input::new(dir.path().join(pattern))
        })
        .unwrap();
        let mut found: Vec<_> = finder.search(&[]).files.into_iter().map(|file| file.0).collect();
        found.sort();
        assert_eq!(found, expected.iter().map(|file| dir.path().join(file)).collect::<Vec<_>>());
        for file in FILES {
            assert_eq!(finder.matches(&dir.path().join(file)), expected.contains(&file), "{file}");
        }
    }

    #[test]
    fn searching_and_matching_agree() {
        check("a.log", None, &[], &["a.log"]);
        check("b[1].log", None, &[], &["b[1].log"]);
        check("*.log", None, &[], &["a.log", "b[1].log"]);
        check(".*", None, &[], &[".a.log"]);
        check("*/y/*.{log,txt}", None, &["*.txt"], &["x/y/d.log"]);
        check("**/?.log", None, &["old"], &["a.log", "x/y/d.log"]);
        check("", Some(r"^[a-d]\.log$"), &["*/y/*"], &["a.log", "old/c.log"]);
        check("x/", None, &[], &["x/y/d.log", "x/y/e.txt"]);
        check("missing/*", None, &[], &[]);
    }
}
