//! The connections of one thread, and the memory that they hold.

use super::connection::{Connection, Usage};
use crate::reactor::Token;

#[derive(Default)]
pub(super) struct Roster {
    /// By [`Token::index`].
    slots: Vec<Option<Connection>>,
    len: usize,
    /// Connections that something has happened to since they were last settled.
    touched: Vec<Token>,
    usage: Usage,
}

impl Roster {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }

    pub(super) fn insert(&mut self, connection: Connection) {
        let token = connection.token;
        if self.slots.len() <= token.index() {
            self.slots.resize_with(token.index() + 1, || None);
        }
        self.slots[token.index()] = Some(connection);
        self.len += 1;
        self.touch(token);
    }

    pub(super) fn remove(&mut self, token: Token) -> Option<Connection> {
        let connection = self.slots.get_mut(token.index())?.take_if(|open| open.token == token)?;
        self.len -= 1;
        self.usage.replace(connection.charged, Usage::default());
        Some(connection)
    }

    /// The connection, to be changed. It will be among [`next_touched`](Self::next_touched).
    #[inline]
    pub(super) fn touch(&mut self, token: Token) -> Option<&mut Connection> {
        let connection = find(&mut self.slots, token)?;
        if !connection.touched {
            connection.touched = true;
            self.touched.push(token);
        }
        Some(connection)
    }

    /// Touches them all.
    pub(super) fn touch_each(&mut self, mut change: impl FnMut(&mut Connection)) {
        self.touched.clear();
        for connection in self.slots.iter_mut().flatten() {
            change(connection);
            connection.touched = true;
            self.touched.push(connection.token);
        }
    }

    /// Gives a touched connection to `settle`, then counts what it holds.
    pub(super) fn next_touched<T>(
        &mut self,
        settle: impl FnOnce(&mut Connection) -> T,
    ) -> Option<T> {
        loop {
            let Some(connection) = find(&mut self.slots, self.touched.pop()?) else { continue };
            connection.touched = false;
            let result = settle(connection);
            let usage = connection.usage();
            self.usage.replace(std::mem::replace(&mut connection.charged, usage), usage);
            return Some(result);
        }
    }
}

impl Usage {
    fn replace(&mut self, old: Self, new: Self) {
        self.sink = self.sink - old.sink + new.sink;
        self.peer = self.peer - old.peer + new.peer;
    }
}

#[inline]
fn find(slots: &mut [Option<Connection>], token: Token) -> Option<&mut Connection> {
    slots.get_mut(token.index())?.as_mut().filter(|open| open.token == token)
}
