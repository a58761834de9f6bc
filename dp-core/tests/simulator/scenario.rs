//! What a seed fixes before the run: settings, table sizes, servers and streams.

use dp_core::Backoff;
use dp_core::sender::{Config, Format, Order};
use dp_proto::AckMode;

use crate::dice::Dice;

/// The reply timeout, against which all other spans are drawn.
pub(crate) const TIMEOUT: u32 = 400;
/// No backoff is longer.
pub(crate) const LONGEST_PAUSE: u32 = TIMEOUT / 2;
/// Sender seeds whose first request id is just below 2^31 and just below 2^32.
const SEEDS_BEFORE_ID_WRAP: [u32; 2] = [0x25EF_E00C, 0x358A_0C8A];

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) config: Config,
    pub(crate) slots: usize,
    pub(crate) lanes: usize,
    pub(crate) nodes: usize,
    pub(crate) producer: Option<u128>,
    pub(crate) sender_seed: u32,
    /// The clock's reading at the start.
    pub(crate) epoch: u32,
    /// When faults stop.
    pub(crate) storm: u64,
    pub(crate) batches: u32,
    /// Whether some frames are larger than some servers take.
    pub(crate) large_frames: bool,
    pub(crate) servers: Vec<Kind>,
    /// The first one works.
    pub(crate) addresses: Vec<Address>,
    pub(crate) streams: Vec<Stream>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    /// A dp collector does; a stock DataProxy does not.
    pub(crate) keeps_marks: bool,
    pub(crate) frame_limit: u32,
}

/// Several addresses can lead to one server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) server: usize,
    pub(crate) health: Health,
}

/// A fault that outlasts the storm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Working,
    Refusing,
    /// Accepts and never reads.
    Deaf,
    /// Answers heartbeats, and refuses all data as too much.
    Full,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) order: Order,
    pub(crate) ack: AckMode,
    pub(crate) format: Format,
    pub(crate) has_deadlines: bool,
}

impl Scenario {
    pub(crate) fn draw(dice: &mut Dice<'_>) -> Self {
        let servers: Vec<_> = (0..dice.rng.usize(1..=3)).map(|_| Kind::draw(dice)).collect();
        let addresses = (0..dice.pick(&[1, 1, 2, 3, 5]))
            .map(|index| Address {
                server: dice.rng.usize(..servers.len()),
                health: match index > 0 && dice.one_in(5) {
                    true => dice.pick(&[Health::Refusing, Health::Deaf, Health::Full]),
                    false => Health::Working,
                },
            })
            .collect();
        let (anywhere, anyhow) = (dice.rng.u32(..), dice.rng.u32(..));
        let [id_31, id_32] = SEEDS_BEFORE_ID_WRAP;
        Self {
            config: config(dice),
            slots: dice.pick(&[1, 3, 4, 8, 13]),
            lanes: dice.rng.usize(1..=3),
            nodes: dice.rng.usize(1..=5),
            producer: (!dice.one_in(6)).then(|| dice.rng.u128(..)),
            sender_seed: dice.pick(&[id_31, id_32, anyhow, anyhow, anyhow, anyhow]),
            epoch: dice.pick(&[1 << 31, 0, anywhere]).wrapping_sub(dice.rng.u32(..4 * TIMEOUT)),
            storm: dice.rng.u64(..8 * u64::from(TIMEOUT)),
            batches: dice.rng.u32(4..60),
            large_frames: dice.one_in(6),
            servers,
            addresses,
            streams: (0..dice.rng.usize(1..=3)).map(|_| Stream::draw(dice)).collect(),
        }
    }
}

fn config(dice: &mut Dice<'_>) -> Config {
    Config {
        connections: dice.rng.u16(1..=4),
        shuffle: dice.rng.bool(),
        repick_interval: dice.one_in(3).then(|| dice.rng.u32(2 * TIMEOUT..8 * TIMEOUT)),
        max_in_flight: dice.pick(&[1, 2, 5, 256]),
        write_window: dice.pick(&[1, 500, 256 * 1024]),
        connect_timeout: dice.rng.u32(20..TIMEOUT),
        reply_timeout: TIMEOUT,
        heartbeat_interval: dice.rng.bool().then(|| dice.rng.u32(TIMEOUT / 2..3 * TIMEOUT)),
        greet: dice.one_in(4),
        backoff: Backoff { first: dice.rng.u32(4..30), cap: dice.rng.u32(30..LONGEST_PAUSE) },
        slow_backoff: Backoff { first: 40, cap: LONGEST_PAUSE },
    }
}

impl Kind {
    fn draw(dice: &mut Dice<'_>) -> Self {
        Self { keeps_marks: !dice.one_in(4), frame_limit: dice.pick(&[64 << 10, 512 << 10]) }
    }
}

impl Stream {
    fn draw(dice: &mut Dice<'_>) -> Self {
        use Format::{Binary, BinaryLines, Text, TextLines};
        let order = dice.pick(&[Order::Loose, Order::Loose, Order::Strict, Order::Positioned]);
        Self {
            order,
            ack: match order != Order::Positioned && dice.one_in(8) {
                true => AckMode::None,
                false => dice.pick(&[AckMode::Source, AckMode::Sink]),
            },
            format: dice.pick(&[Binary, Binary, BinaryLines, Text, TextLines]),
            has_deadlines: dice.one_in(3),
        }
    }
}
