//! Numbered slots, given out lowest first as qed's bitmaps do.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::Error;

/// Objects of one kind, by number.
pub struct Table<T> {
    kind: &'static str,
    numbers: Range<u32>,
    slots: Vec<Option<T>>,
    free: BinaryHeap<Reverse<u32>>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str, numbers: Range<u32>) -> Self {
        Self { kind, numbers, slots: Vec::new(), free: BinaryHeap::new() }
    }

    /// Stores what `make` builds from the lowest free number, which must fit an `N`.
    pub fn insert<N: TryFrom<u32> + Copy>(
        &mut self,
        make: impl FnOnce(N) -> T,
    ) -> Result<N, Error> {
        let exhausted = || Error::Exhausted(self.kind.to_owned());
        let number = match self.free.pop() {
            Some(Reverse(number)) => number,
            None => self.numbers.clone().nth(self.slots.len()).ok_or_else(exhausted)?,
        };
        let narrow = N::try_from(number).map_err(|_| exhausted())?;
        let index = (number - self.numbers.start) as usize;
        if index == self.slots.len() {
            self.slots.push(None);
        }
        self.slots[index] = Some(make(narrow));
        Ok(narrow)
    }

    pub fn get(&mut self, number: impl Into<u32>) -> Result<&mut T, Error> {
        let (kind, number) = (self.kind, number.into());
        self.slot(number).and_then(Option::as_mut).ok_or_else(|| Error::unknown(kind, number))
    }

    pub fn peek(&self, number: impl Into<u32>) -> Option<&T> {
        self.slots.get(number.into().checked_sub(self.numbers.start)? as usize)?.as_ref()
    }

    pub fn remove(&mut self, number: impl Into<u32>) -> Result<T, Error> {
        let (kind, number) = (self.kind, number.into());
        let value = self.slot(number).and_then(Option::take);
        let value = value.ok_or_else(|| Error::unknown(kind, number))?;
        self.free.push(Reverse(number));
        Ok(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    fn slot(&mut self, number: u32) -> Option<&mut Option<T>> {
        self.slots.get_mut(number.checked_sub(self.numbers.start)? as usize)
    }
}
