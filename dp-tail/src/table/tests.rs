//! What a damaged state file, or a rotation at an unlucky moment, does to the positions.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;
use crate::identity::Point;
use crate::state::Store;
use crate::{Error, Input, Start, Status};

/// Each log's name, its number of lines and how many are acknowledged. Only the second is long
/// enough to be recognised by its content alone.
const LOGS: [(&str, u64, u64); 2] = [("short.log", 9, 4), ("wide.log", 900, 500)];
const LINE: u64 = 16;

#[derive(Clone, Debug)]
enum Damage {
    Cut(Index),
    Flip(Index, u8),
    Remove(Index, usize),
    Overwrite(Index, Vec<u8>),
    /// One of the numbers becomes another, which random bytes would seldom bring about.
    Number(Index, u64),
}

impl Damage {
    fn any() -> impl Strategy<Value = Self> {
        let at = any::<Index>;
        let number = prop_oneof![0..20_000u64, any::<u64>(), select(vec![0, 1 << 47, u64::MAX])];
        prop_oneof![
            1 => at().prop_map(Self::Cut),
            4 => (at(), 0..8u8).prop_map(|(at, bit)| Self::Flip(at, bit)),
            1 => (at(), 1..40usize).prop_map(|(at, len)| Self::Remove(at, len)),
            1 => (at(), any::<Vec<u8>>()).prop_map(|(at, bytes)| Self::Overwrite(at, bytes)),
            6 => (at(), number).prop_map(|(at, number)| Self::Number(at, number)),
        ]
    }

    fn apply(&self, state: &[u8]) -> Vec<u8> {
        let span = |at: &Index, len| at.index(state.len())..at.index(state.len()) + len;
        let (span, new) = match self {
            Self::Cut(at) => (span(at, state.len()), Vec::new()),
            Self::Flip(at, bit) => (span(at, 1), vec![at.get(state) ^ (1 << bit)]),
            Self::Remove(at, len) => (span(at, *len), Vec::new()),
            Self::Overwrite(at, bytes) => (span(at, bytes.len()), bytes.clone()),
            Self::Number(at, number) => {
                let is_number = |&at: &usize| state[at - 1] == b':' && state[at].is_ascii_digit();
                let start = *at.get(&Vec::from_iter((1..state.len()).filter(is_number)));
                let digits = state[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start..start + digits, number.to_string().into_bytes())
            }
        };
        [&state[..span.start], &new, state.get(span.end..).unwrap_or_default()].concat()
    }
}

/// The table of a restarted agent, once it has decided where each file starts.
fn restart(store: &Store, logs: &Path) -> Result<Table, Error> {
    let rules = Rules::new(&Input { from: Start::End, ..Input::new(logs) })?;
    let mut table = Table::new(vec![rules], &Config::new("", Vec::new()));
    let (state, damaged) = store.load()?;
    table.restore(state, damaged);
    for _ in 0..4 {
        table.search();
        table.vet();
    }
    table.prune(Duration::ZERO);
    Ok(table)
}

/// Without the checksum, damage can leave valid JSON. The hash before a position must catch that.
#[test]
fn after_any_damage_a_file_goes_on_from_its_saved_position_or_its_start() {
    let dir = tempfile::tempdir().unwrap();
    let (logs, state) = (dir.path().join("logs"), dir.path().join("state"));
    fs::create_dir(&logs).unwrap();
    for (name, lines, _) in LOGS {
        let text: String = (0..lines).map(|number| format!("{name:10}{number:5}\n")).collect();
        fs::write(logs.join(name), text).unwrap();
    }
    let store = Store::open(&state).unwrap();
    let mut saved = restart(&store, &logs).unwrap().to_state(Vec::new());
    saved.files.sort_by(|a, b| a.path.cmp(&b.path));
    for (file, (_, _, acked)) in saved.files.iter_mut().zip(LOGS) {
        file.acked = Point::read(&File::open(&file.path).unwrap(), acked * LINE).unwrap().unwrap();
    }
    store.save(&saved).unwrap();
    let positions = state.join("positions.json");
    let sealed = fs::read_to_string(&positions).unwrap();
    let intact = (sealed.rsplit_once(r#","checksum""#).unwrap().0.to_owned() + "}").into_bytes();

    let offsets = |table: Table| {
        LOGS.map(|(name, ..)| {
            let is_read = |source: &&Source| {
                source.file.path.ends_with(name)
                    && source.file.is_readable()
                    && matches!(source.stage, Stage::Started | Stage::Suspect(_))
                    && source.trouble.is_none()
            };
            Vec::from_iter(table.sources().filter(is_read).map(|it| it.ledger.acked().offset))
        })
    };
    assert_eq!(offsets(restart(&store, &logs).unwrap()), LOGS.map(|log| [log.2 * LINE]));

    fs::write(&positions, sealed.replace(r#""offset":64"#, r#""offset":80"#)).unwrap();
    assert!(store.load().unwrap().1, "a changed digit is damage");

    let config = ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let property = |damage: Damage| {
        let damaged = damage.apply(&intact);
        fs::write(&positions, &damaged).unwrap();
        _ = Status::read(&state).map(|status| status.backlog_bytes());
        let table = match restart(&store, &logs) {
            // The agent does not start, and says why.
            Err(Error::Version { .. }) => return Ok(()),
            table => table.unwrap(),
        };
        for (offsets, (name, _, acked)) in offsets(table).into_iter().zip(LOGS) {
            let text = String::from_utf8_lossy(&damaged);
            prop_assert!(offsets == [acked * LINE] || offsets == [0], "{name} {offsets:?} {text}");
        }
        Ok(())
    };
    TestRunner::new(config).run(&Damage::any(), property).unwrap();
}

#[test]
fn a_copy_that_was_first_seen_half_made_counts_as_no_loss() {
    let dir = tempfile::tempdir().unwrap();
    let [log, copy] = ["app.log", "app.log.1"].map(|name| dir.path().join(name));
    let rules = Rules::new(&Input::new(dir.path())).unwrap();
    let mut table = Table::new(vec![rules], &Config::new("", Vec::new()));
    let write = |path: &Path, text: &str, second: u64| {
        fs::write(path, text).unwrap();
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    };
    write(&log, "one\ntwo\n", 1);
    table.search();
    table.vet();
    let original = table.next_id;
    write(&copy, "one\n", 2);
    table.search();

    write(&copy, "one\ntwo\n", 3);
    write(&log, "", 4);
    table.look(original);
    table.trace();
    assert!(table.slots[&original].source.file.path.ends_with("app.log.1"));
    assert_eq!(table.abandoned_bytes, 0);
}
