//! Where a producer's records go.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use dp_core::sender::{Envelope, Format};
use dp_proto::{AckMode, AttrError, Attrs, key};

use super::keys::Cipher;
use super::pool::{Pool, Share};
use super::{Config, SendError};

/// A group and stream, and how to send to them. It is checked when a producer is made from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    group: String,
    stream: String,
    key: Option<String>,
    pub(super) numeric_ids: Option<(u16, u16)>,
    pub(super) ordered: bool,
    pub(super) ack: Option<AckMode>,
    attrs: Vec<(String, String)>,
}

impl Route {
    /// Names must not hold `&` or `=`. The stream may be empty, as the protocol allows.
    pub fn new(group: impl Into<String>, stream: impl Into<String>) -> Self {
        let (group, stream, attrs) = (group.into(), stream.into(), Vec::new());
        Self { group, stream, key: None, numeric_ids: None, ordered: false, ack: None, attrs }
    }

    /// Sets `partitionKey`. A dp collector keeps one key in one partition.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Has each batch of this stream and key arrive before the next, through failures and whatever
    /// the server. Toward a stock DataProxy that costs a round trip for each batch.
    pub fn ordered(mut self) -> Self {
        self.ordered = true;
        self
    }

    /// Overrides the sender's ack mode.
    pub fn ack(mut self, ack: AckMode) -> Self {
        self.ack = Some(ack);
        self
    }

    /// Sends these numbers, which the server must be configured to know, in place of the names.
    pub fn numeric_ids(mut self, group: u16, stream: u16) -> Self {
        self.numeric_ids = Some((group, stream));
        self
    }

    /// Adds an attribute to every frame.
    pub fn attr(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.attrs.push((key.into(), value.into()));
        self
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The stream's name.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// The attributes of each of its frames, beginning with `columns`.
    pub(super) fn attrs(&self, mut attrs: AttrText) -> Result<AttrText, SendError> {
        Attrs::check_name(&self.group).map_err(SendError::attribute(key::GROUP))?;
        Attrs::check_value(&self.stream).map_err(SendError::attribute(key::STREAM))?;
        if self.numeric_ids.is_none() {
            attrs.push(key::GROUP, &self.group)?;
            if !self.stream.is_empty() {
                attrs.push(key::STREAM, &self.stream)?;
            }
        }
        if let Some(key) = &self.key {
            attrs.add(key::PARTITION_KEY, key)?;
        }
        self.attrs.iter().try_for_each(|(key, value)| attrs.add(key, value))?;
        Ok(attrs)
    }

    /// The format of a frame with this ack mode and these attributes.
    pub(super) fn format(
        &self,
        config: &Config,
        ack: AckMode,
        ascii: bool,
    ) -> Result<Format, SendError> {
        config.format.adapted(ack, ascii, self.numeric_ids.is_some()).ok_or(SendError::NotAscii)
    }
}

/// An attribute string that is checked as it grows.
#[derive(Clone, Debug, Default)]
pub(super) struct AttrText(pub(super) String);

impl AttrText {
    /// These leave room for the protocol's own.
    const MAX_PAIRS: usize = Attrs::MAX_PAIRS - 16;
    const MAX_LEN: usize = Attrs::MAX_LEN - Envelope::MAX_OVERHEAD - Cipher::MAX_OVERHEAD;

    /// Adds a caller's pair, trimmed as the Java SDK does.
    pub(super) fn add(&mut self, key: &str, value: &str) -> Result<(), SendError> {
        let (key, value) = (key.trim(), value.trim());
        Attrs::check_pair(key, value).map_err(SendError::attribute(key))?;
        self.push(key, value)
    }

    /// Adds the pairs of another.
    pub(super) fn merge(&mut self, other: &Self) -> Result<(), SendError> {
        let mut pairs = other.0.split('&').filter_map(|pair| pair.split_once('='));
        pairs.try_for_each(|(key, value)| self.push(key, value))
    }

    fn push(&mut self, key: &str, value: &str) -> Result<(), SendError> {
        let len = self.0.len() + key.len() + value.len() + 2;
        if self.as_attrs().get(key).is_some() {
            return Err(SendError::attribute(key)(AttrError::RepeatedKey));
        } else if len > Self::MAX_LEN || self.as_attrs().pairs().count() >= Self::MAX_PAIRS {
            return Err(SendError::attribute(key)(AttrError::TooMany));
        }
        self.0.extend([if self.0.is_empty() { "" } else { "&" }, key, "=", value]);
        Ok(())
    }

    pub(super) fn as_attrs(&self) -> Attrs<'_> {
        Attrs(self.0.as_bytes())
    }
}

/// Gives every producer of one stream and key the same lane and the same share of memory.
#[derive(Default)]
pub(super) struct Lanes {
    known: HashMap<Name, (u32, Weak<Share>)>,
    next: u32,
}

/// Group, stream and key.
type Name = (String, String, Option<String>);

impl Lanes {
    pub(super) fn of(&mut self, route: &Route, pool: &Arc<Pool>) -> (u32, Arc<Share>) {
        let name = (route.group.clone(), route.stream.clone(), route.key.clone());
        if let Some((lane, share)) = self.known.get(&name)
            && let Some(share) = share.upgrade()
        {
            return (*lane, share);
        }
        // Only when the map would grow, which keeps this constant on average.
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, (_, share)| share.strong_count() > 0);
            self.known.reserve(self.known.len());
        }
        let (lane, share) = (self.next, pool.share());
        self.next = self.next.wrapping_add(1);
        self.known.insert(name, (lane, Arc::downgrade(&share)));
        (lane, share)
    }
}
