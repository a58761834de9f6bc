//! One file, followed through renames, with a descriptor that may be closed at any time.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use encoding_rs::Encoding;

use crate::compressed;
use crate::find::is_absent;
use crate::identity::{self, HEAD, Point, Print, Stat, window_before};

/// Where a file's content is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// At its path.
    Named,
    /// Behind our descriptor only, since that time.
    Deleted(Instant),
    /// Its path has another inode or none. It may have been renamed or copied.
    Missing,
    /// Its inode holds other bytes. It may have been copied first.
    Overwritten,
    /// Nowhere: the search is over.
    Gone,
}

pub(crate) struct Tracked {
    /// Without symbolic links.
    pub(crate) path: PathBuf,
    /// As it was when the content was last seen to be the same.
    pub(crate) stat: Stat,
    /// `None` while the file has no data.
    pub(crate) print: Option<Print>,
    pub(crate) place: Place,
    /// When the file was last seen to change.
    pub(crate) changed_at: Instant,
    /// What its byte-order mark says.
    pub(crate) bom: Option<&'static Encoding>,
    pub(crate) compression: Option<&'static str>,
    file: Option<File>,
}

impl Tracked {
    pub(crate) fn new(path: PathBuf, stat: Stat, print: Option<Print>) -> Self {
        let now = Instant::now();
        let changed_at = now.checked_sub(identity::age(stat.changed.max(stat.modified)));
        let (place, changed_at) = (Place::Named, changed_at.unwrap_or(now));
        Self { path, stat, print, place, changed_at, bom: None, compression: None, file: None }
    }

    pub(crate) fn is_readable(&self) -> bool {
        matches!(self.place, Place::Named | Place::Deleted(_))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn close(&mut self) {
        self.file = None;
    }

    pub(crate) fn lose(&mut self, place: Place) {
        self.close();
        self.place = place;
    }

    /// Finds the inode, at its path, at `other_name` or through the descriptor, and says how it
    /// is now. If it is nowhere, the file becomes [`Place::Missing`].
    pub(crate) fn locate(&mut self, other_name: Option<&Path>) -> io::Result<Option<Stat>> {
        if let Some(stat) = self.stat_if_ours(&self.path)? {
            self.place = Place::Named;
            return Ok(Some(stat));
        }
        let own_name = self.file.as_ref().and_then(name_of);
        let other_name = other_name.and_then(|name| fs::canonicalize(name).ok());
        for name in own_name.into_iter().chain(other_name) {
            if let Some(stat) = self.stat_if_ours(&name)? {
                (self.path, self.place) = (name, Place::Named);
                return Ok(Some(stat));
            }
        }
        let Some(Ok(metadata)) = self.file.as_ref().map(File::metadata) else {
            self.lose(Place::Missing);
            return Ok(None);
        };
        if self.place == Place::Named {
            self.place = Place::Deleted(Instant::now());
        }
        Ok(Some(Stat::new(&metadata)))
    }

    /// The descriptor, opened if need be. `None` if the file turns out to be missing.
    pub(crate) fn file(&mut self) -> io::Result<Option<&File>> {
        if self.file.is_none() && self.is_readable() {
            self.file = self.open_if_ours()?;
            if self.file.is_none() {
                self.place = Place::Missing;
            }
        }
        Ok(self.file.as_ref())
    }

    /// Fills `buffer` with the window before `cursor` and what follows, and returns how much.
    ///
    /// `None` means that the file is missing or no longer has the content seen so far. Since the
    /// window comes from the same read as the new bytes, a truncation cannot slip between them.
    pub(crate) fn read(&mut self, cursor: Point, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match self.read_checked(cursor, buffer) {
            Ok(None) if self.is_readable() => {}
            Err(error) if is_absent(&error) => {
                self.lose(Place::Missing);
                return Ok(None);
            }
            done => return done,
        }
        // A network file system may have gone by a stale size. Opening makes it ask the server.
        if let Ok(Some(file)) = self.open_if_ours() {
            self.file = Some(file);
            if let Some(read) = self.read_checked(cursor, buffer)? {
                return Ok(Some(read));
            }
        }
        self.lose(Place::Overwritten);
        Ok(None)
    }

    fn read_checked(&mut self, cursor: Point, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let print = self.print;
        let Some(file) = self.file()? else { return Ok(None) };
        let window = window_before(cursor.offset);
        let read = identity::read_at(file, buffer, cursor.offset - window as u64)?;
        if read < window || Point::after(&buffer[..window], cursor.offset) != cursor {
            return Ok(None);
        }

        // The start is read second: if it is still ours, so were the bytes above.
        let start = match print {
            Some(print) => print.start,
            None => match identity::next_data(file, 0)? {
                Some(start) => start,
                None => return Ok(Some(window)),
            },
        };
        let mut head = [0; HEAD];
        let len = identity::read_at(file, &mut head, start)?;
        let head = &head[..len];
        if print.is_some_and(|print| !print.matches(head)) {
            return Ok(None);
        }
        if print.is_none_or(|print| print.len < len) {
            self.print = Some(Print::new(start, head));
        }
        if start == 0 {
            self.bom = Encoding::for_bom(head).map(|(encoding, _)| encoding);
            self.compression = compressed::by_content(head);
        }
        Ok(Some(read))
    }

    fn stat_if_ours(&self, path: &Path) -> io::Result<Option<Stat>> {
        match Stat::at(path) {
            Ok(stat) => Ok(stat.is_same_inode(&self.stat).then_some(stat)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn open_if_ours(&self) -> io::Result<Option<File>> {
        match identity::open(&self.path) {
            Ok(file) => Ok(Stat::new(&file.metadata()?).is_same_inode(&self.stat).then_some(file)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The name that the kernel has for an open file.
fn name_of(file: &File) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    // NFS keeps a deleted file under such a name for as long as it is open.
    (!path.file_name()?.as_bytes().starts_with(b".nfs")).then_some(path)
}
