//! The Apache InLong DataProxy protocol: bytes to frames and back, without an allocator.
//!
//! Decoding borrows from the input and encoding fills a slice that the caller gives. No input
//! makes either panic.
//!
//! ```
//! use dp_proto::{Attrs, BinaryFrame, Layout, RecordWriter, Request, next_frame};
//!
//! let mut body = [0; 64];
//! let mut records = RecordWriter::new(Layout::Prefixed);
//! records.append(&mut body, b"21.5")?;
//! records.append(&mut body, b"21.7")?;
//!
//! let mut wire = [0; 128];
//! let len = Request::Binary(BinaryFrame {
//!     count: 2,
//!     uniq: 7,
//!     body: &body[..records.len()],
//!     attrs: Attrs(b"groupId=plant&streamId=boiler"),
//!     ..BinaryFrame::default()
//! })
//! .encode(&mut wire)?;
//!
//! // Half a frame is not an error: read more and ask again.
//! assert_eq!(next_frame(&wire[..10], 65_536)?, None);
//! let (frame, _rest) = next_frame(&wire[..len], 65_536)?.expect("a whole frame");
//! let Request::Binary(frame) = Request::decode(frame)? else { unreachable!() };
//! assert_eq!(frame.attrs.get("streamId"), Some(&b"boiler"[..]));
//! assert_eq!(frame.ext.layout().count(frame.body)?, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]

#[cfg(feature = "proptest")]
extern crate std;

mod attrs;
mod binary;
mod code;
#[cfg(feature = "crypto")]
pub mod crypto;
mod cursor;
mod frame;
mod heartbeat;
pub mod inlong_msg;
pub mod key;
mod origin;
mod records;
pub mod snappy;
#[cfg(feature = "proptest")]
pub mod strategy;
mod text;

pub use attrs::{AckMode, AttrError, AttrWriter, Attrs, parse_number};
pub use binary::{BinaryFrame, BinaryReply, Ext};
pub use code::{Code, Retry};
pub use cursor::{Reader, TooLong, Writer};
pub use frame::{DecodeError, Flags, Reply, Request, frame_len, next_frame};
pub use heartbeat::Heartbeat;
pub use origin::Origin;
pub use records::{BodyError, Layout, Record, RecordError, RecordWriter, Records};
pub use text::{TextFrame, TextType};
