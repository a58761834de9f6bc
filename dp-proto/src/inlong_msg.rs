//! InLongMsg: the value that a DataProxy writes to Kafka, and that InLong Sort reads.
//!
//! ```text
//! 0F 00  u32 group count | groups | 0F 00
//! 0F 01  i64 created ms | u32 group count | groups | 0F 01                       types 2-5, HTTP
//! 0F 02  i64 created ms | u32 records | u32 group count | groups | 0F 02
//! 0F 03  i64 created ms | u32 records | u32 group count | groups | 0F 03         type 6
//! 0F 04  a whole type 7 frame | 0F 04                                            type 7
//!
//! group  u16 A | A bytes of attributes | u32 records (0F 02 only) | u32 1+D | u8 snappy | D bytes
//! ```
//!
//! A group's data is repeated `u32 length | record`; under `0F 03` each item is a type 6 body.
//! All five forms are read. The three that a DataProxy produces are written, around a body that
//! stays compressed.
//!
//! ```
//! use dp_proto::{Attrs, Layout, inlong_msg};
//!
//! let batch = inlong_msg::Batch {
//!     attrs: Attrs(b"groupId=plant&streamId=boiler"),
//!     body: b"21.5\n21.7",
//!     compressed: false,
//!     layout: Layout::Lines,
//!     binary: None,
//!     count: 2,
//!     time_ms: 1_700_000_000_000,
//!     received_ms: 1_700_000_000_005,
//! };
//! let mut value = vec![0; batch.max_len()];
//! let len = batch.encode(&mut value)?;
//!
//! let group = inlong_msg::groups(&value[..len])?.next().expect("one group")?;
//! assert_eq!(group.time_ms, Some(1_700_000_000_000));
//! // Had `group.compressed` been set, `records` would take the decompressed data.
//! assert_eq!(group.records(group.data).last().expect("two records")?.data, b"21.7");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod java_text;
mod read;
mod write;

pub use java_text::JavaText;
pub use read::{Group, GroupRecords, Groups, ValueError, groups};
pub use write::Batch;

/// The first byte of the two at each end of a value. The second is the form.
const MAGIC: u8 = 0x0F;

/// The forms, by the second byte of their magic.
mod form {
    pub(super) const UNTIMED: u8 = 0;
    pub(super) const RECORDS: u8 = 1;
    pub(super) const COUNTED: u8 = 2;
    pub(super) const RECORD_ATTRS: u8 = 3;
    pub(super) const FRAME: u8 = 4;
}
