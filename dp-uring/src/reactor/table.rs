//! Connections by token.

/// Names a connection of one reactor. A token is not given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Token {
    index: u32,
    generation: u32,
}

impl Token {
    /// A small number that no other open connection of the reactor has, for the owner's own table.
    pub(crate) fn index(self) -> usize {
        self.index as usize
    }
}

pub(super) struct Table<T> {
    slots: Vec<(u32, Option<T>)>,
    free: Vec<u32>,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }

    pub(super) fn insert(&mut self, value: T) -> (Token, &mut T) {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, slot) = &mut self.slots[index as usize];
        (Token { index, generation: *generation }, slot.insert(value))
    }

    pub(super) fn get(&mut self, token: Token) -> Option<&mut T> {
        self.at(token.index()).filter(|(current, _)| *current == token).map(|(_, value)| value)
    }

    pub(super) fn at(&mut self, index: usize) -> Option<(Token, &mut T)> {
        let (generation, slot) = self.slots.get_mut(index)?;
        Some((Token { index: index as u32, generation: *generation }, slot.as_mut()?))
    }

    pub(super) fn remove(&mut self, token: Token) -> Option<T> {
        self.get(token)?;
        let (generation, slot) = &mut self.slots[token.index()];
        *generation = generation.wrapping_add(1);
        self.free.push(token.index);
        slot.take()
    }

    /// Every index in use is below this.
    pub(super) fn end(&self) -> usize {
        self.slots.len()
    }
}
