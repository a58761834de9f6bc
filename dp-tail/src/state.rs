//! The state directory. docs/tail.md describes its files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

use crate::identity::{OFFSET_LIMIT, Point, Print, Stat, wall_clock};
use crate::rules::Rules;
use crate::{Error, Held};

const VERSION: u32 = 1;
const CURRENT: &str = "positions.json";
const PREVIOUS: &str = "positions.previous.json";
const NEXT: &str = "positions.next.json";
const LOCK: &str = "lock";
/// Opens the last member of the file, whose value is the hash of all before this.
const CHECKSUM: &str = r#","checksum":""#;

/// All that outlives an agent.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) abandoned_bytes: u64,
    /// Every pattern that has been searched, so that "from the end" applies to it only once.
    pub(crate) patterns: Vec<String>,
    /// Only for those who ask for the status.
    pub(crate) held: Vec<Held>,
    pub(crate) files: Vec<Saved>,
}

impl State {
    /// Any other wrong offset shows when its hash is compared with the file. One that the kernel
    /// refuses to read at would stop that file for good.
    fn checked(self) -> serde_json::Result<Self> {
        let furthest = |saved: &Saved| saved.acked.offset.max(saved.print.map_or(0, |it| it.start));
        match self.files.iter().map(furthest).find(|&offset| offset >= OFFSET_LIMIT) {
            Some(offset) => Err(serde_json::Error::custom(format!("no file has a byte {offset}"))),
            None => Ok(self),
        }
    }
}

/// A source. The fields are those of [`Source`](crate::source::Source) and its parts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) group: String,
    pub(crate) stream: String,
    #[serde(with = "escaped")]
    pub(crate) matched: PathBuf,
    #[serde(with = "escaped")]
    pub(crate) path: PathBuf,
    pub(crate) inode: u64,
    pub(crate) born: Option<u64>,
    pub(crate) size: u64,
    pub(crate) modified: u64,
    pub(crate) rotated: bool,
    pub(crate) print: Option<Print>,
    /// `None` until something may be sent.
    #[serde(with = "hexadecimal")]
    pub(crate) source: Option<u128>,
    pub(crate) acked: Point,
    /// For a file that is not being followed: when it was last known to exist, in Unix seconds.
    pub(crate) parked: Option<u64>,
}

impl Saved {
    pub(crate) fn stat(&self) -> Stat {
        let Self { inode, born, size, modified, .. } = *self;
        Stat { inode: (0, inode), born, size, modified, changed: 0, links: 1 }
    }

    /// How the file is now, if its path still has it.
    pub(crate) fn stat_now(&self) -> Option<Stat> {
        Stat::at(&self.path).ok().filter(|stat| stat.is_same_inode(&self.stat()))
    }

    pub(crate) fn is_for(&self, rules: &Rules) -> bool {
        self.group == rules.input.group && self.stream == rules.input.stream
    }
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    state: &'a State,
}

/// The directory, locked for as long as this exists.
pub(crate) struct Store {
    path: PathBuf,
    /// Kept open, so that saving needs only one new descriptor.
    directory: File,
    _lock: File,
}

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            fs::create_dir_all(path)?;
            Ok((
                File::open(path)?,
                File::options().create(true).append(true).open(path.join(LOCK))?,
            ))
        };
        let failed = || Error::io(format!("use the state directory {}", path.display()));
        let (directory, lock) = open().map_err(failed())?;
        // A status query, or an agent that has just been killed, has the lock for a moment.
        for _ in 0..20 {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), directory, _lock: lock }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
                Err(TryLockError::Error(error)) => return Err(failed()(error)),
            }
        }
        Err(Error::Locked(path.to_owned()))
    }

    /// The newest state that can be read, and whether a newer one was damaged.
    pub(crate) fn load(&self) -> Result<(State, bool), Error> {
        let mut damaged = false;
        for name in [CURRENT, PREVIOUS] {
            let path = self.path.join(name);
            match read(&path)? {
                None => {}
                Some(Ok(state)) => return Ok((state, damaged)),
                Some(Err(why)) => {
                    let kept = path.with_extension(format!("damaged-{}", wall_clock().as_millis()));
                    let (name, kept_name) = (path.display(), kept.display());
                    fs::rename(&path, &kept).map_err(Error::io(format!("set {name} aside")))?;
                    warn!(
                        "{name} is damaged ({why}) and is kept as {kept_name}; going on from older \
                         positions, so some lines may be sent again"
                    );
                    damaged = true;
                }
            }
        }
        Ok((State::default(), damaged))
    }

    /// When this returns, the state survives a power cut. A crash inside it leaves the old one.
    pub(crate) fn save(&self, state: &State) -> Result<(), Error> {
        let [current, previous, next] = [CURRENT, PREVIOUS, NEXT].map(|name| self.path.join(name));
        let replace = || {
            let mut bytes = serde_json::to_vec(&Versioned { version: VERSION, state })?;
            bytes.pop();
            let checksum = checksum(&bytes);
            writeln!(bytes, "{CHECKSUM}{checksum}\"}}")?;
            let mut file = File::create(&next)?;
            file.write_all(&bytes)?;
            file.sync_data()?;
            drop(file);
            match fs::rename(&current, previous) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => fs::rename(&next, &current)?,
            }
            self.directory.sync_all()
        };
        replace().map_err(Error::io(format!("save {}", current.display())))
    }
}

/// The state in `directory`, and whether an agent has it. Nothing is changed.
pub(crate) fn peek(directory: &Path) -> Result<(State, bool), Error> {
    let no_state = || Error::io(format!("find an agent's positions in {}", directory.display()));
    let lock = File::open(directory.join(LOCK)).map_err(no_state())?;
    let running = matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
    drop(lock);
    let mut damage = None;
    for path in [CURRENT, PREVIOUS].map(|name| directory.join(name)) {
        match read(&path)? {
            Some(Ok(state)) => return Ok((state, running)),
            Some(Err(why)) => {
                damage = Some(Error::io(format!("read {}", path.display()))(why.into()))
            }
            None => {}
        }
    }
    // A lock alone proves nothing: a collector's directory has one too.
    Err(damage.unwrap_or_else(|| no_state()(io::ErrorKind::NotFound.into())))
}

/// `None` if the file is not there. The inner error is damage.
fn read(path: &Path) -> Result<Option<serde_json::Result<State>>, Error> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(Error::io(format!("read {}", path.display())))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Version { version: VERSION }) if !matches_checksum(&bytes) => {
            Ok(Some(Err(serde_json::Error::custom("it does not match its checksum"))))
        }
        Ok(Version { version: VERSION }) => {
            Ok(Some(serde_json::from_slice(&bytes).and_then(State::checked)))
        }
        Ok(Version { version }) => Err(Error::Version { path: path.to_owned(), version }),
        Err(damage) => Ok(Some(Err(damage))),
    }
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

/// A file without one passes, so that it can be edited.
fn matches_checksum(bytes: &[u8]) -> bool {
    memchr::memmem::rfind(bytes, CHECKSUM.as_bytes()).is_none_or(|at| {
        bytes[at + CHECKSUM.len()..].starts_with(checksum(&bytes[..at]).as_bytes())
    })
}

/// A path as text, with `%`, control characters and all that is not ASCII percent-encoded.
mod escaped {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub(super) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&percent_encode(path.as_os_str().as_bytes(), ESCAPED))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(percent_decode_str(&String::deserialize(from)?).collect()).into())
    }
}

/// A source id as it is on the wire.
mod hexadecimal {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(id: &Option<u128>, to: S) -> Result<S::Ok, S::Error> {
        id.map(|id| format!("{id:032x}")).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<u128>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|text| u128::from_str_radix(&text, 16).map_err(D::Error::custom)).transpose()
    }
}
