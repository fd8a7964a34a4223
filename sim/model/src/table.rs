//! Numbered slots, given out lowest first as qed's bitmaps do.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::Error;

/// Objects of one kind, by number.
pub struct Table<T> {
    kind: &'static str,
    /// The numbers that the table has never given out by itself.
    fresh: Range<u32>,
    /// Those that it gave out and got back.
    freed: BTreeSet<u32>,
    first: u32,
    offered: Option<u32>,
    slots: Vec<Option<T>>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str, numbers: Range<u32>) -> Self {
        let (first, freed) = (numbers.start, BTreeSet::new());
        Self { kind, fresh: numbers, freed, first, offered: None, slots: Vec::new() }
    }

    /// Has the next [`insert`](Self::insert) use `number`, which the driver chose.
    pub fn offer(&mut self, number: u32) {
        self.offered = Some(number);
    }

    /// Stores what `make` builds from the offered number, or else from the lowest free one. The
    /// number must fit an `N`.
    pub fn insert<N: TryFrom<u32> + Copy>(
        &mut self,
        make: impl FnOnce(N) -> T,
    ) -> Result<N, Error> {
        let kind = self.kind;
        let exhausted = || Error::Exhausted(kind.to_owned());
        let number = self.offered.take().or_else(|| self.lowest_free()).ok_or_else(exhausted)?;
        let narrow = N::try_from(number).map_err(|_| exhausted())?;
        if self.peek(number).is_some() {
            return Err(Error::Invalid(format!("{kind} {number:#x} exists already")));
        }
        let index = number as usize;
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.slots[index] = Some(make(narrow));
        Ok(narrow)
    }

    fn lowest_free(&mut self) -> Option<u32> {
        loop {
            let number = self.freed.pop_first().or_else(|| self.fresh.next())?;
            if self.peek(number).is_none() {
                return Some(number);
            }
        }
    }

    pub fn get(&mut self, number: impl Into<u32>) -> Result<&mut T, Error> {
        let (kind, number) = (self.kind, number.into());
        let slot = self.slots.get_mut(number as usize);
        slot.and_then(Option::as_mut).ok_or_else(|| Error::unknown(kind, number))
    }

    pub fn peek(&self, number: impl Into<u32>) -> Option<&T> {
        self.slots.get(number.into() as usize)?.as_ref()
    }

    pub fn remove(&mut self, number: impl Into<u32>) -> Result<T, Error> {
        let (kind, number) = (self.kind, number.into());
        let value = self.slots.get_mut(number as usize).and_then(Option::take);
        let value = value.ok_or_else(|| Error::unknown(kind, number))?;
        if (self.first..self.fresh.start).contains(&number) {
            self.freed.insert(number);
        }
        Ok(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }
}
