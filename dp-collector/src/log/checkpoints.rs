//! Named, durable reading positions, which hold back retention.
//!
//! ```text
//! envelope DPCP round: u32+name | u32+data | kind u8 | ...
//! kind 0: position u64
//! kind 1: filters u32 | filters | (partition u16 | u16+group | u16+stream | offset u64) to the end
//! filter: for group, then stream: 0, or 1 | u32+name
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dp_proto::Reader;
use parking_lot::Mutex;

use super::channel::{Channel, Filter};
use super::file::{self, At};
use super::retention::Janitor;

const MAGIC: [u8; 4] = *b"DPCP";

/// How far one reader has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// What it has still to read.
    pub hold: Hold,
    /// Whatever else its owner wants saved in the same atomic write.
    pub data: Vec<u8>,
}

/// What retention must keep for a reader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Everything from this position on. It is for forwarders: what lies before it is taken to be
    /// safe elsewhere, and is deleted when the disk is nearly full.
    Position(u64),
    /// Channel by channel.
    Channels {
        /// The streams it reads. A channel of theirs that has no offset yet is kept whole.
        streams: Vec<Filter>,
        /// The next offset to read.
        offsets: BTreeMap<Channel, u64>,
    },
}

impl Hold {
    /// The next offset to read of a channel, if this reads it by offset.
    pub fn offset(&self, channel: &Channel) -> Option<u64> {
        let Self::Channels { streams, offsets } = self else { return None };
        let reads = || streams.iter().any(|filter| filter.matches(&channel.group, &channel.stream));
        offsets.get(channel).copied().or_else(|| reads().then_some(0))
    }
}

/// The checkpoints of a log. A name is any text; it never becomes a path.
pub struct Checkpoints {
    folder: PathBuf,
    saved: Mutex<BTreeMap<String, Arc<Checkpoint>>>,
    /// Held while the files change, and false once the log is closed.
    open: Mutex<bool>,
    /// Files that could not be read. Nobody knows what they held, so they hold everything.
    damaged: Mutex<Vec<PathBuf>>,
    janitor: Arc<Janitor>,
}

impl Checkpoints {
    /// Creates or replaces a checkpoint. It is durable when this returns, which takes two syncs.
    pub fn save(&self, name: &str, checkpoint: &Checkpoint) -> io::Result<()> {
        self.change(name, |path| {
            file::replace(path, &encode(name, checkpoint))?;
            self.saved.lock().insert(name.to_owned(), Arc::new(checkpoint.clone()));
            Ok(())
        })
    }

    /// The checkpoint last saved under this name.
    pub fn load(&self, name: &str) -> Option<Checkpoint> {
        self.saved.lock().get(name).map(|checkpoint| Checkpoint::clone(checkpoint))
    }

    /// All names, sorted.
    pub fn names(&self) -> Vec<String> {
        self.saved.lock().keys().cloned().collect()
    }

    /// Deletes a checkpoint, which frees what it held. Tells whether there was one.
    pub fn remove(&self, name: &str) -> io::Result<bool> {
        self.change(name, |path| {
            file::if_found(fs::remove_file(path)).at("remove", path)?;
            file::sync_parent(path)?;
            Ok(self.saved.lock().remove(name).is_some())
        })
    }

    fn change<T>(&self, name: &str, change: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let open = self.open.lock();
        if !*open {
            return Err(io::Error::other("the log is closed"));
        }
        let digest = xxhash_rust::xxh3::xxh3_128(name.as_bytes());
        let path = self.folder.join(format!("{digest:032x}.ckpt"));
        let result = change(&path)?;
        self.damaged.lock().retain(|damaged| *damaged != path);
        self.janitor.nudge();
        Ok(result)
    }

    pub(super) fn open(dir: &Path, janitor: Arc<Janitor>) -> io::Result<Self> {
        let (mut saved, mut damaged) = (BTreeMap::new(), Vec::new());
        for (path, found) in read_all(dir)? {
            match found {
                Some((name, checkpoint)) => _ = saved.insert(name, Arc::new(checkpoint)),
                None => {
                    tracing::error!(
                        "{} is damaged: its reader starts again from the oldest record, and \
                         retention deletes nothing until it has, or the file is removed",
                        path.display()
                    );
                    damaged.push(path);
                }
            }
        }
        let (saved, damaged, open) = (saved.into(), damaged.into(), true.into());
        Ok(Self { folder: folder(dir), saved, open, damaged, janitor })
    }

    pub(crate) fn all(&self) -> BTreeMap<String, Arc<Checkpoint>> {
        self.saved.lock().clone()
    }

    pub(super) fn any_damaged(&self) -> bool {
        self.damaged.lock().iter().any(|path| path.exists())
    }

    /// Keeps checkpoints as they are until the guard is dropped.
    pub(super) fn freeze(&self) -> impl Drop + '_ {
        self.open.lock()
    }

    pub(super) fn close(&self) {
        *self.open.lock() = false;
    }
}

pub(super) fn folder(dir: &Path) -> PathBuf {
    dir.join("checkpoints")
}

/// A file, with the name and checkpoint in it unless it is damaged.
type Found = (PathBuf, Option<(String, Checkpoint)>);

pub(super) fn read_all(dir: &Path) -> io::Result<Vec<Found>> {
    let (folder, mut found) = (folder(dir), Vec::new());
    for entry in file::if_found(fs::read_dir(&folder)).at("list", &folder)?.into_iter().flatten() {
        let path = entry.at("list", &folder)?.path();
        if path.extension().is_some_and(|extension| extension == "ckpt")
            && let Some(bytes) = file::read(&path)?
        {
            let checkpoint = file::unseal(MAGIC, &bytes).at("read", &path)?.and_then(decode);
            found.push((path, checkpoint));
        }
    }
    Ok(found)
}

fn encode(name: &str, checkpoint: &Checkpoint) -> Vec<u8> {
    let put = |out: &mut Vec<u8>, item: &[u8]| {
        out.extend((item.len() as u32).to_be_bytes());
        out.extend_from_slice(item);
    };
    file::seal(MAGIC, |out| {
        put(out, name.as_bytes());
        put(out, &checkpoint.data);
        match &checkpoint.hold {
            Hold::Position(position) => {
                out.push(0);
                file::put_u64s(out, [*position]);
            }
            Hold::Channels { streams, offsets } => {
                out.push(1);
                out.extend((streams.len() as u32).to_be_bytes());
                for name in streams.iter().flat_map(|filter| [&filter.group, &filter.stream]) {
                    out.push(name.is_some().into());
                    name.iter().for_each(|name| put(out, name.as_bytes()));
                }
                for (channel, &offset) in offsets {
                    channel.encode(out);
                    file::put_u64s(out, [offset]);
                }
            }
        }
    })
}

fn decode(mut fields: Reader<'_>) -> Option<(String, Checkpoint)> {
    let text = |fields: &mut Reader<'_>| String::from_utf8(fields.item()?.to_vec()).ok();
    let optional = |fields: &mut Reader<'_>| match fields.u8()? {
        0 => Some(None),
        _ => text(fields).map(Some),
    };
    let (name, data) = (text(&mut fields)?, fields.item()?.to_vec());
    let hold = match fields.u8()? {
        0 => Hold::Position(fields.u64()?),
        1 => {
            let (mut streams, mut offsets) = (Vec::new(), BTreeMap::new());
            for _ in 0..fields.u32()? {
                let (group, stream) = (optional(&mut fields)?, optional(&mut fields)?);
                streams.push(Filter { group, stream });
            }
            while !fields.0.is_empty() {
                offsets.insert(Channel::decode(&mut fields)?, fields.u64()?);
            }
            Hold::Channels { streams, offsets }
        }
        _ => return None,
    };
    Some((name, Checkpoint { hold, data }))
}
