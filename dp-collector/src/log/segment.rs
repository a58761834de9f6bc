//! Segment files: their names and header, and the one being written.
//!
//! A segment is named by its base, the position of its first entry. Positions do not count the
//! header, which is the envelope `DPLG` round `base u64 | end of the segment before u64`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::file::{self, At};

const MAGIC: [u8; 4] = *b"DPLG";
pub(super) const HEADER: u64 = 16 + file::ENVELOPE as u64;

pub(super) fn folder(dir: &Path) -> PathBuf {
    dir.join("log")
}

pub(super) fn path(dir: &Path, base: u64) -> PathBuf {
    folder(dir).join(format!("{base:020}.log"))
}

/// The bases of the segments, oldest first.
pub(super) fn list(dir: &Path) -> io::Result<Vec<u64>> {
    let folder = folder(dir);
    let mut bases = Vec::new();
    for entry in fs::read_dir(&folder).at("list", &folder)? {
        let name = entry.at("list", &folder)?.file_name();
        let digits = name.to_str().and_then(|name| name.strip_suffix(".log"));
        let base = digits.filter(|digits| digits.len() == 20).and_then(|d| d.parse::<u64>().ok());
        bases.extend(base.filter(|&base| base < 1 << 63));
    }
    bases.sort_unstable();
    Ok(bases)
}

/// The position at which the file ends.
pub(super) fn file_end(dir: &Path, base: u64) -> io::Result<u64> {
    let path = path(dir, base);
    Ok(base + fs::metadata(&path).at("read", &path)?.len().saturating_sub(HEADER))
}

/// Where the segment before this one ends, or `None` if the header is damaged. That is the base,
/// unless recovery had to step over positions that were lost.
pub(super) fn read_header(file: &File, base: u64) -> io::Result<Option<u64>> {
    let mut header = Vec::with_capacity(HEADER as usize);
    file.take(HEADER).read_to_end(&mut header)?;
    Ok(file::unseal(MAGIC, &header)?.and_then(|mut fields| {
        (fields.u64()? == base).then_some(fields.u64()?).filter(|&end| end <= base)
    }))
}

/// Where the entries of the segment that precedes `next` end.
pub(super) fn end_before(dir: &Path, next: u64) -> io::Result<u64> {
    let path = path(dir, next);
    let header = File::open(&path).and_then(|file| read_header(&file, next));
    Ok(file::if_found(header).at("read", &path)?.flatten().unwrap_or(next))
}

fn header(base: u64, previous_end: u64) -> Vec<u8> {
    file::seal(MAGIC, |out| file::put_u64s(out, [base, previous_end]))
}

/// The segment being written.
pub(super) struct Active {
    file: File,
    path: PathBuf,
    pub(super) base: u64,
    /// The position after the last entry that was stored.
    pub(super) end: u64,
    /// Whether a failed append may have left bytes after `end`.
    ragged: bool,
    #[cfg(test)]
    pub(super) faults: std::sync::Arc<super::tests::Faults>,
}

impl Active {
    pub(super) fn create(dir: &Path, base: u64, previous_end: u64) -> io::Result<Self> {
        let path = path(dir, base);
        file::replace(&path, &header(base, previous_end))
            .and_then(|()| Self::open(dir, base, base))
            // Left behind, it would hide whatever the segment before it went on to store.
            .inspect_err(|_| _ = fs::remove_file(&path))
    }

    /// Opens a segment, cuts it at `end`, and makes what remains durable.
    pub(super) fn open(dir: &Path, base: u64, end: u64) -> io::Result<Self> {
        let path = path(dir, base);
        let file = File::options().read(true).write(true).open(&path).at("open", &path)?;
        if read_header(&file, base).at("read", &path)?.is_none() {
            file.write_all_at(&header(base, base), 0).at("repair", &path)?;
        }
        let mut active = Self {
            file,
            path,
            base,
            end,
            ragged: true,
            #[cfg(test)]
            faults: Default::default(),
        };
        active.trim()?;
        Ok(active)
    }

    pub(super) fn len(&self) -> u64 {
        self.end - self.base
    }

    /// Stores all of `entries` or none. After a failed sync the kernel may have dropped the pages,
    /// so they are cut off; syncing again would prove nothing.
    pub(super) fn append(&mut self, entries: &[u8], sync: bool) -> io::Result<()> {
        self.trim()?;
        let result = self.write(entries).and_then(|()| if sync { self.sync() } else { Ok(()) });
        match result {
            Ok(()) => self.end += entries.len() as u64,
            Err(_) => {
                self.ragged = true;
                // If this fails too, the next append tries it again first.
                let _ = self.trim();
            }
        }
        result
    }

    /// Tries whether `len` bytes could be stored. If a crash leaves the zeros behind, they are cut
    /// off as a write that never finished.
    pub(super) fn rehearse(&mut self, len: usize) -> io::Result<()> {
        self.ragged = true;
        let result = self.write(&vec![0; len]).and_then(|()| self.sync());
        result.and(self.trim())
    }

    fn write(&self, entries: &[u8]) -> io::Result<()> {
        self.file.write_all_at(entries, HEADER + self.len()).at("write", &self.path)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        #[cfg(test)]
        self.faults.before_sync()?;
        self.file.sync_data().at("sync", &self.path)
    }

    /// Removes whatever follows the last stored entry.
    pub(super) fn trim(&mut self) -> io::Result<()> {
        if self.ragged {
            self.file.set_len(HEADER + self.len()).at("cut", &self.path)?;
            self.sync()?;
            self.ragged = false;
        }
        Ok(())
    }
}
