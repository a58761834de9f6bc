//! All of a client's memory.

use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;

use dp_core::sender::{Lane, Node, Sender, Slot, Tables};
use dp_proto::{AckMode, AttrWriter, BinaryFrame, Origin, Writer};

use crate::link::Link;
use crate::queue::Queue;
use crate::state::State;
use crate::{Boot, Client, Config, ConfigError, Driver};

/// The memory of one client, for a `static`. It starts as zeros, and so takes no flash.
///
/// | Parameter | Is |
/// |---|---|
/// | `NODES` | the most servers |
/// | `IN_FLIGHT` | the most batches sent and not yet acknowledged, 1 to 250 |
/// | `QUEUE` | bytes for records: each takes its length plus 4, and each batch 9 more |
/// | `FRAME` | bytes of the largest frame, at most 61,440; each node has a buffer of this size |
/// | `TABLE` | entries of snappy's table, such as 256; with 0 no compression is linked in |
/// | `REPLY` | bytes kept of each node's reply: at least 64, and 36 more than a server's host name |
///
/// On a 32-bit target its size is
/// `QUEUE + 2 × TABLE + NODES × (FRAME + REPLY + 56) + 36 × IN_FLIGHT + 168` bytes, with each
/// buffer rounded up to a multiple of 4.
// The buffers come last, because short offsets make for short instructions.
#[repr(C)]
pub struct Storage<
    'a,
    const NODES: usize,
    const IN_FLIGHT: usize,
    const QUEUE: usize,
    const FRAME: usize,
    const TABLE: usize = 0,
    const REPLY: usize = 128,
> {
    state: MaybeUninit<RefCell<State<'a>>>,
    lanes: MaybeUninit<[Lane; 1]>,
    nodes: MaybeUninit<[Node; NODES]>,
    slots: MaybeUninit<[Slot; IN_FLIGHT]>,
    links: [Link<FRAME, REPLY>; NODES],
    table: [u16; TABLE],
    queue: [u8; QUEUE],
}

impl<
    'a,
    const NODES: usize,
    const IN_FLIGHT: usize,
    const QUEUE: usize,
    const FRAME: usize,
    const TABLE: usize,
    const REPLY: usize,
> Storage<'a, NODES, IN_FLIGHT, QUEUE, FRAME, TABLE, REPLY>
{
    /// Unused memory. Parameters out of range fail to compile.
    #[expect(clippy::new_without_default, reason = "it belongs in a static, not on the stack")]
    pub const fn new() -> Self {
        const {
            assert!(NODES > 0 && NODES <= 250, "NODES must be 1 to 250");
            assert!(IN_FLIGHT > 0 && IN_FLIGHT <= 250, "IN_FLIGHT must be 1 to 250");
            assert!(REPLY >= 64, "REPLY must be at least 64");
            assert!(FRAME <= 60 * 1024, "FRAME must be at most 61440, which any server takes");
            assert!(State::max_record_len(Queue::max_body(QUEUE)) > 0, "QUEUE is too small");
        }
        Self {
            state: MaybeUninit::uninit(),
            slots: MaybeUninit::uninit(),
            lanes: MaybeUninit::uninit(),
            nodes: MaybeUninit::uninit(),
            links: [const { Link::new() }; NODES],
            table: [0; TABLE],
            queue: [0; QUEUE],
        }
    }

    /// Starts the client. It takes records at once, and connects when its driver runs.
    pub fn start(
        &'a mut self,
        config: &'a Config<'a>,
        boot: Boot,
    ) -> Result<(Client<'a>, Driver<'a, NODES, FRAME, TABLE, REPLY>), ConfigError> {
        config.check()?;
        let fits = |_: &_| (1..=NODES).contains(&config.nodes.len());
        let link = self.links.first_mut().filter(fits).ok_or(ConfigError::Nodes)?;
        let max_body = body_room(config, link.frame.get_mut()).min(Queue::max_body(QUEUE));
        if State::max_record_len(max_body) == 0 {
            return Err(ConfigError::FrameTooSmall);
        }
        let tables = Tables {
            slots: self.slots.write([Slot::EMPTY; IN_FLIGHT]),
            lanes: self.lanes.write([Lane::EMPTY]),
            nodes: self.nodes.write([Node::EMPTY; NODES]),
        };
        let sender = Sender::new(&config.sender, tables, boot.id, boot.seed);
        let state = State::new(config, sender, Queue::new(&mut self.queue), max_body as u16);
        let state = self.state.write(RefCell::new(state));
        for _ in config.nodes {
            state.get_mut().sender.add_node();
        }
        let client = Client(state);
        Ok((client, Driver { client, links: &self.links, table: Cell::new(Some(&mut self.table)) }))
    }
}

/// What is left of a frame for its body, with the longest attributes that it can get.
fn body_room(config: &Config<'_>, frame: &mut [u8]) -> usize {
    const FIXED: usize =
        BinaryFrame::OVERHEAD + Origin::MAX_LEN + AckMode::Sink.attrs().0.len() + 1;
    let mut taken = Writer::new(frame);
    config.write_attrs(&mut AttrWriter::new(taken.skip(FIXED)));
    #[cfg(feature = "crypto")]
    if config.encryption.is_some() {
        taken.skip(dp_proto::crypto::MAX_PADDING);
    }
    taken.finish().map_or(0, |taken| frame.len() - taken)
}

// The documented formula, checked whenever this is built for a microcontroller.
#[cfg(all(target_os = "none", target_pointer_width = "32"))]
const _: () = assert!(
    size_of::<Storage<'_, 3, 5, 4096, 512, 256, 64>>()
        <= 4096 + 2 * 256 + 3 * (512 + 64 + 56) + 36 * 5 + 168
);
