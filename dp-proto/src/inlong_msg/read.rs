use super::{JavaText, MAGIC, form};
use crate::{Attrs, BodyError, Ext, Layout, Reader, Record, Records, Request, key};

/// Opens a value.
pub fn groups(value: &[u8]) -> Result<Groups<'_>, ValueError> {
    let &[MAGIC, form @ ..=form::FRAME, ref inner @ .., MAGIC, last] = value else {
        return Err(ValueError::Magic);
    };
    if last != form {
        return Err(ValueError::Magic);
    }
    let mut rest = Reader(inner);
    let left = match form {
        form::FRAME => Some(1),
        form::UNTIMED => rest.u32(),
        form::RECORDS => rest.bytes(8).and_then(|_| rest.u32()),
        _ => rest.bytes(12).and_then(|_| rest.u32()),
    };
    Ok(Groups { form, left: left.ok_or(ValueError::Malformed)?, rest })
}

/// The groups of a value: one, if a DataProxy wrote it. It ends after an error.
#[derive(Clone, Debug)]
pub struct Groups<'a> {
    form: u8,
    left: u32,
    rest: Reader<'a>,
}

impl<'a> Iterator for Groups<'a> {
    type Item = Result<Group<'a>, ValueError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let group = match self.form {
            form::FRAME => self.frame(),
            _ => self.group().ok_or(ValueError::Malformed),
        };
        if group.is_err() {
            self.left = 0;
        }
        Some(group)
    }
}

impl<'a> Groups<'a> {
    fn frame(&self) -> Result<Group<'a>, ValueError> {
        let Ok(Request::Binary(frame)) = Request::decode(self.rest.0) else {
            return Err(ValueError::Malformed);
        };
        if frame.flags.encrypted {
            return Err(ValueError::Encrypted);
        }
        Ok(Group {
            attrs: JavaText(frame.attrs.0),
            numbers: (!frame.ext.has(Ext::NAMED)).then_some((frame.group_num, frame.stream_num)),
            time_ms: Some(u64::from(frame.time_s) * 1000),
            compressed: frame.flags.compressed,
            data: frame.body,
            shape: Shape::Body(frame.ext.layout()),
        })
    }

    fn group(&mut self) -> Option<Group<'a>> {
        let attrs = Attrs(self.rest.short_item()?);
        if self.form == form::COUNTED {
            self.rest.u32()?;
        }
        let (&compression, data) = self.rest.item()?.split_first()?;
        Some(Group {
            attrs: JavaText(attrs.0),
            numbers: None,
            time_ms: attrs.number(key::DATA_TIME),
            compressed: compression == 1,
            data,
            shape: match self.form {
                form::RECORD_ATTRS => Shape::Bodies,
                _ if attrs.number(key::COUNT) > Some(1) => Shape::Counted,
                _ => Shape::Body(Layout::Prefixed),
            },
        })
    }
}

/// Records that share their attributes.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    /// The attributes, with `groupId` and `streamId` unless there are `numbers`.
    pub attrs: JavaText<'a>,
    /// The group and stream, where a DataProxy left numeric ids untranslated.
    pub numbers: Option<(u16, u16)>,
    /// Data time in Unix milliseconds.
    pub time_ms: Option<u64>,
    /// Whether `data` is a raw snappy block.
    pub compressed: bool,
    /// The records, as stored.
    pub data: &'a [u8],
    shape: Shape,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Body(Layout),
    /// `cnt` is above 1. If there is one item all the same, it is an LF-joined body.
    Counted,
    /// Each item is a type 6 body.
    Bodies,
}

impl Group<'_> {
    /// The records in `plain`, which is [`data`](Self::data), decompressed if need be.
    ///
    /// Unlike InLong's reader, this splits LF-joined bodies and keeps the records' order.
    pub fn records<'b>(&self, plain: &'b [u8]) -> GroupRecords<'b> {
        let is_one_item = || Reader(plain).item().is_some_and(|item| item.len() + 4 == plain.len());
        let (layout, body, bodies) = match self.shape {
            Shape::Body(layout) => (layout, plain, &[][..]),
            Shape::Counted if is_one_item() => (Layout::PrefixedLines, plain, &[][..]),
            Shape::Counted => (Layout::Prefixed, plain, &[][..]),
            Shape::Bodies => (Layout::WithAttrs, &[][..], plain),
        };
        GroupRecords { records: layout.records(body), bodies: Layout::Prefixed.records(bodies) }
    }
}

/// The records of a [`Group`].
#[derive(Clone, Debug)]
pub struct GroupRecords<'a> {
    records: Records<'a>,
    /// The type 6 bodies still to open.
    bodies: Records<'a>,
}

impl<'a> Iterator for GroupRecords<'a> {
    type Item = Result<Record<'a>, BodyError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.records.next() {
                return Some(record);
            }
            match self.bodies.next()? {
                Ok(body) => self.records = Layout::WithAttrs.records(body.data),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

/// Why a value cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ValueError {
    /// It is some other format.
    #[error("the value is not an InLongMsg: it does not start and end with one of 0F 00 to 0F 04")]
    Magic,
    /// Its lengths disagree.
    #[error("the InLongMsg is damaged: its lengths disagree")]
    Malformed,
    /// A stock DataProxy stores an encrypted frame as it came.
    #[error(
        "the InLongMsg holds an encrypted frame, which the DataProxy stored without decrypting"
    )]
    Encrypted,
}
