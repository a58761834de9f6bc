//! What to follow and how, from code or from a TOML file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use encoding_rs::Encoding;
use serde::{Deserialize, Deserializer};

use crate::{Error, LineOptions, LongLines};

/// The settings of an [`Agent`](crate::Agent).
#[derive(Clone, Debug)]
pub struct Config {
    /// The directory that keeps the positions. It is made if it is missing.
    pub state: PathBuf,
    /// What to follow. A file that several inputs match is sent once for each.
    pub inputs: Vec<Input>,
    /// Send what is there and return, giving up when nothing is acknowledged for this long.
    /// With `None`, the default, the agent follows its files and retries for ever.
    pub once: Option<Duration>,
    /// How often to look for changes that no notification told of. 1 s by default.
    pub poll: Duration,
    /// Whether to use change notifications as well. On by default.
    pub notify: bool,
    /// The most files to keep open: 1,024 by default, and never over half the process's limit.
    pub max_open: usize,
    /// How long to keep a deleted file open for the sake of its unsent lines. No limit by default.
    pub hold_deleted: Option<Duration>,
    /// How long to keep the position of a file that has disappeared. A day by default.
    pub forget_after: Duration,
    /// Directories never to search, besides the state directory.
    pub skip: Vec<PathBuf>,
}

impl Config {
    /// The default settings.
    pub fn new(state: impl Into<PathBuf>, inputs: Vec<Input>) -> Self {
        Self {
            state: state.into(),
            inputs,
            once: None,
            poll: Duration::from_secs(1),
            notify: true,
            max_open: 1024,
            hold_deleted: None,
            forget_after: Duration::from_secs(24 * 60 * 60),
            skip: Vec::new(),
        }
    }
}

/// A set of files and the stream that their lines go to. The fields are also the TOML keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    /// Files, globs, and directories to search recursively.
    pub paths: Vec<PathBuf>,
    /// A regular expression that must be found in a file's name.
    pub name: Option<String>,
    /// Globs to leave out. One without a slash is compared with file and directory names.
    pub exclude: Vec<String>,
    /// The InLong group id.
    pub group: String,
    /// The InLong stream id.
    pub stream: String,
    /// Where to start in the files that exist when this input first runs.
    pub from: Start,
    /// See [`LineOptions::max_line`].
    #[serde(deserialize_with = "size")]
    pub max_line: usize,
    /// See [`LineOptions::long_lines`].
    pub long_lines: LongLines,
    /// See [`LineOptions::encoding`].
    #[serde(deserialize_with = "encoding")]
    pub encoding: Option<&'static Encoding>,
    /// Send a last line that has no newline once its file has been quiet for this long.
    #[serde(with = "humantime_serde")]
    pub idle_flush: Option<Duration>,
    /// A regular expression for the first line of a record. Other lines join the one before.
    pub multiline: Option<String>,
    /// Send a multi-line record once its file has been quiet for this long. 3 s by default.
    #[serde(with = "humantime_serde")]
    pub multiline_timeout: Duration,
    /// Raw lines, or each in a JSON object.
    pub format: Format,
    /// With JSON: send a line that is a JSON object already as it is.
    pub pass_json: bool,
    /// With JSON: names for the first parts of a line. One string may hold several, with `,`, `|`
    /// or the delimiter between them.
    pub fields: Vec<String>,
    /// What separates those parts. `|` by default.
    pub delimiter: String,
    /// With JSON: the `contextType`, in place of the file's path.
    pub context_type: Option<String>,
    /// With JSON: the `localHostIp`, in place of the first address of a network interface.
    pub host_ip: Option<String>,
}

impl Default for Input {
    fn default() -> Self {
        let LineOptions { max_line, long_lines, encoding } = LineOptions::default();
        Self {
            paths: Vec::new(),
            name: None,
            exclude: Vec::new(),
            group: "default".to_owned(),
            stream: "default".to_owned(),
            from: Start::Beginning,
            max_line,
            long_lines,
            encoding,
            idle_flush: None,
            multiline: None,
            multiline_timeout: Duration::from_secs(3),
            format: Format::Raw,
            pass_json: false,
            fields: Vec::new(),
            delimiter: "|".to_owned(),
            context_type: None,
            host_ip: None,
        }
    }
}

impl Input {
    /// The raw lines of one file, glob or directory, to the default group and stream.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { paths: vec![path.into()], ..Self::default() }
    }

    /// Reads the `[[input]]` tables of a TOML file. Relative paths start at the file's directory.
    pub fn load(file: &Path) -> Result<Vec<Self>, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Inputs {
            input: Vec<Input>,
        }
        let name = file.display();
        let text = std::fs::read_to_string(file)
            .map_err(|error| Error::Config(format!("cannot read {name}: {error}")))?;
        let Inputs { mut input } = toml::from_str(&text).map_err(|error| {
            let example =
                r#"each input is an [[input]] table, with a list such as paths = ["a.log"]"#;
            Error::Config(format!("{name}: {error}{example}"))
        })?;
        let base = file.parent().unwrap_or(Path::new(""));
        for input in &mut input {
            for path in &mut input.paths {
                *path = base.join(&path);
            }
            for glob in input.exclude.iter_mut().filter(|glob| crate::find::is_relative(glob)) {
                let base = PathBuf::from(globset::escape(&base.to_string_lossy()));
                *glob = base.join(&glob).to_string_lossy().into_owned();
            }
        }
        Ok(input)
    }

    pub(crate) fn line_options(&self) -> LineOptions {
        let Self { max_line, long_lines, encoding, .. } = *self;
        LineOptions { max_line, long_lines, encoding }
    }
}

/// Where to start in a file that has no saved position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// At its first byte.
    Beginning,
    /// After its last complete line. Files that appear later are still read whole.
    End,
}

/// What a record looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The line itself.
    Raw,
    /// A JSON object with the line and where it came from.
    Json,
}

/// The encoding with a WHATWG label such as `gbk`, `utf-16le` or `shift_jis`.
pub fn encoding_named(label: &str) -> Result<&'static Encoding, Error> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        let examples = "utf-8, utf-16le, utf-16be, gbk, big5, shift_jis, euc-kr or windows-1252";
        Error::Config(format!("unknown encoding {label:?}; try one such as {examples}"))
    })
}

fn encoding<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'static Encoding>, D::Error> {
    encoding_named(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    ByteSize::deserialize(from)?.as_u64().try_into().map_err(serde::de::Error::custom)
}
