//! Recovery of a real log whose files have been damaged.
//!
//! The log must open, serve only what was stored, serve all that is still intact, take new
//! messages, and look the same after another restart.

#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dp_collector::log::{self, Checkpoint, Entry, Hold, Item, Log, Message, Options, Reader};
use dp_proto::Origin;
use libfuzzer_sys::arbitrary::{self, Arbitrary};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    /// Whether the files are as a kill leaves them, rather than a clean stop.
    killed: bool,
    harms: [Option<(u8, Harm<'a>)>; 4],
}

#[derive(Arbitrary, Debug)]
enum Harm<'a> {
    Flip {
        at: u16,
        bits: u8,
    },
    Overwrite {
        at: u16,
        bytes: &'a [u8],
    },
    Zero {
        at: u16,
        len: u16,
    },
    Cut {
        at: u16,
    },
    Append(&'a [u8]),
    /// A misdirected write: a piece of another file lands here.
    Copy {
        file: u8,
        from: u16,
        len: u16,
        at: u16,
    },
    Delete,
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

struct Original {
    stopped: Files,
    killed: Files,
    entries: Vec<Vec<u8>>,
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    (1..=22).for_each(|number| store(&log, number));
    let checkpoint = Checkpoint { hold: Hold::Position(0), data: vec![1] };
    log.checkpoints().save("reader", &checkpoint).unwrap();
    let (entries, killed) = (read(log.reader(0)), snapshot(dir.path(), Path::new("")));
    drop(log);
    Original { stopped: snapshot(dir.path(), Path::new("")), killed, entries }
});

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let before = if input.killed { &ORIGINAL.killed } else { &ORIGINAL.stopped };
    let mut files = before.clone();
    for (file, harm) in input.harms.iter().flatten() {
        harm.apply(&mut files, *file);
    }
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("log")).unwrap();
    for (name, bytes) in &files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    let report = log::check(&dir).expect("damage is reported, not an error");
    let offline = read(Reader::open(&dir).unwrap());
    assert_eq!(report.entries, offline.len() as u64);
    assert!(snapshot(dir.path(), Path::new("")) == files, "reading changed a file");

    let log = open(dir.path());
    let served = read(log.reader(log.start()));
    assert!(served == offline, "recovery and an offline reader disagree");
    let intact = ORIGINAL.entries.iter().filter(|entry| is_in_place(entry, before, &files));
    assert!(served.iter().eq(intact), "the entries served are not the intact ones");

    store(&log, 23);
    let all = read(log.reader(log.start()));
    assert!(all.len() == served.len() + 1 && all.starts_with(&served));
    compare_channels(&log, &all);
    drop(log);
    let log = open(dir.path());
    assert!(read(log.reader(log.start())) == all, "a restart changed the log");
});

impl Harm<'_> {
    fn apply(&self, files: &mut Files, target: u8) -> Option<()> {
        let pick = |file: u8| files.iter().nth(usize::from(file).checked_rem(files.len())?);
        let (name, mut bytes) = pick(target).map(|(name, bytes)| (name.clone(), bytes.clone()))?;
        let within = |bytes: &[u8], at: u16| usize::from(at) % (bytes.len() + 1);
        let mut write = |at: u16, new: &[u8]| {
            let at = within(&bytes, at);
            bytes.splice(at..bytes.len().min(at + new.len()), new.iter().copied());
        };
        match *self {
            Self::Overwrite { at, bytes } => write(at, bytes),
            Self::Zero { at, len } => write(at, &vec![0; usize::from(len) % 4097]),
            Self::Copy { file, from, len, at } => {
                let source = pick(file)?.1;
                let source = &source[within(source, from)..];
                write(at, &source[..within(source, len)]);
            }
            Self::Flip { at, bits } => {
                let at = within(&bytes, at);
                *bytes.get_mut(at)? ^= bits;
            }
            Self::Cut { at } => bytes.truncate(within(&bytes, at)),
            Self::Append(tail) => bytes.extend(tail),
            Self::Delete => return files.remove(&name).map(drop),
        }
        files.insert(name, bytes).map(drop)
    }
}

fn is_in_place(entry: &[u8], before: &Files, after: &Files) -> bool {
    before.iter().any(|(name, bytes)| {
        let at = memchr::memmem::find(bytes, entry);
        at.and_then(|at| after.get(name)?.get(at..at + entry.len())) == Some(entry)
    })
}

/// Reading by channel, through the indexes, gives the same entries, with offsets that only rise.
fn compare_channels(log: &Log, all: &[Vec<u8>]) {
    let mut channels = BTreeMap::<_, Vec<Entry<'_>>>::new();
    for (entry, _) in all.iter().map(|bytes| Entry::parse(bytes).expect("an intact entry")) {
        channels.entry(entry.channel()).or_default().push(entry);
    }
    for (channel, expected) in channels {
        assert!(expected.is_sorted_by(|a, b| a.offsets().end <= b.offset), "an offset was reused");
        let (mut reader, mut expected) = (log.channel_reader(&channel, 0), expected.into_iter());
        while let Some(item) = reader.read().unwrap() {
            if let Item::Entry(entry) = item {
                assert_eq!(Some(entry), expected.next());
            }
        }
        assert_eq!(expected.next(), None);
    }
}

fn open(dir: &Path) -> Log {
    let options = Options { segment_size: 1024, min_free: Some(0), ..Options::default() };
    Log::open(dir, options).expect("a log opens unaided")
}

fn store(log: &Log, number: u8) {
    let message = Message {
        group: "g",
        stream: ["a", "b", "c"][usize::from(number) % 3],
        body: &vec![number; 1 + usize::from(number) * 37 % 90],
        origin: Some(Origin { producer: 1, seq: number.into(), ..Origin::default() }),
        ..Message::default()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(log.store(&message, None)).result.expect("a recovered log stores");
}

fn read(mut reader: Reader) -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    while let Some(item) = reader.read().unwrap() {
        if let Item::Entry(entry) = item {
            entries.push(entry.bytes().to_vec());
        }
    }
    entries
}

fn snapshot(root: &Path, folder: &Path) -> Files {
    let mut files = Files::new();
    for found in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let name = folder.join(found.file_name());
        match found.path().is_dir() {
            true => files.extend(snapshot(root, &name)),
            false => _ = files.insert(name, fs::read(found.path()).unwrap()),
        }
    }
    files
}
