//! CQEs that a purge has taken out of the ring, and that polls deliver before the ring's.
//!
//! Each is linked to the next from its own queue, so that removing a queue's CQEs takes time in
//! proportion to their number. Tearing down many QPs on one CQ would otherwise be quadratic.

use super::changes::make_room;
use crate::error::{Errno, Result};
use crate::hw::cqe::Cqe;
use std::collections::VecDeque;

/// How many CQEs fit without allocating. With any room at all, polls make progress without memory.
const RESERVED: usize = 4;

struct Node {
    cqe: Cqe,
    /// Its queue's slot in the CQ's table, or `None` once it has been removed.
    slot: Option<u16>,
    /// The index of its queue's next CQE, if it has one.
    next: u32,
}

/// One queue's CQEs, from the index of its oldest to that of its newest. Indexes wrap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chain {
    oldest: u32,
    newest: u32,
}

impl Default for Chain {
    /// No backlog is so long that a real chain has these.
    fn default() -> Self {
        Self { oldest: 1, newest: 0 }
    }
}

/// Where the chain of each slot is kept.
pub trait Chains {
    fn of(&mut self, slot: u16) -> &mut Chain;
}

#[derive(Default)]
pub struct Backlog {
    /// The first is never a removed one.
    nodes: VecDeque<Node>,
    /// The first node's index.
    start: u32,
    removed: usize,
}

impl Backlog {
    pub fn new() -> Result<Self> {
        let mut nodes = Vec::new();
        make_room(&mut nodes, RESERVED)?;
        Ok(Self { nodes: nodes.into(), ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.nodes.len() - self.removed
    }

    pub fn oldest(&self) -> Option<Cqe> {
        self.nodes.front().map(|node| node.cqe)
    }

    pub fn push(&mut self, chains: &mut impl Chains, slot: u16, cqe: Cqe) -> Result<()> {
        let count = i32::try_from(self.nodes.len()).map_err(|_| Errno::NO_MEMORY)?;
        self.nodes.try_reserve(1).map_err(|_| Errno::NO_MEMORY)?;
        let (index, chain) = (self.start.wrapping_add_signed(count), chains.of(slot));
        self.nodes.push_back(Node { cqe, slot: Some(slot), next: index });
        if *chain == Chain::default() {
            chain.oldest = index;
        } else {
            self.node(chain.newest).next = index;
        }
        chain.newest = index;
        Ok(())
    }

    fn node(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index.wrapping_sub(self.start) as usize]
    }

    /// Removes the oldest CQE of all.
    pub fn pop(&mut self, chains: &mut impl Chains) {
        if let Some(slot) = self.nodes.front().and_then(|node| node.slot) {
            self.pop_from(chains, slot);
        }
    }

    /// Removes one queue's oldest CQE.
    pub fn pop_from(&mut self, chains: &mut impl Chains, slot: u16) -> Option<Cqe> {
        let chain = Some(chains.of(slot)).filter(|chain| **chain != Chain::default())?;
        let node = self.node(chain.oldest);
        let (cqe, rest) = (node.cqe, Chain { oldest: node.next, ..*chain });
        *chain = if chain.oldest == chain.newest { Chain::default() } else { rest };
        node.slot = None;
        self.removed += 1;
        while self.nodes.front().is_some_and(|node| node.slot.is_none()) {
            self.nodes.pop_front();
            (self.start, self.removed) = (self.start.wrapping_add(1), self.removed - 1);
        }
        Some(cqe)
    }

    /// Gives memory back once most of it holds no CQE, if a smaller piece can be had.
    pub fn shrink(&mut self, chains: &mut impl Chains) {
        let live = self.len();
        let (mut smaller, capacity) = (Vec::new(), RESERVED.max(2 * live));
        if self.nodes.capacity() < 2 * capacity || make_room(&mut smaller, capacity).is_err() {
            return;
        }
        let old = std::mem::replace(self, Self { nodes: smaller.into(), ..Self::default() });
        let live = || old.nodes.iter().filter_map(|node| Some((node.slot?, node.cqe)));
        live().for_each(|(slot, _)| *chains.of(slot) = Chain::default());
        // There is room for each.
        live().for_each(|(slot, cqe)| _ = self.push(chains, slot, cqe));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Chains for [Chain; 3] {
        fn of(&mut self, slot: u16) -> &mut Chain {
            &mut self[usize::from(slot)]
        }
    }

    #[test]
    fn memory_follows_the_cqes_that_are_left() {
        let (mut backlog, mut chains) = (Backlog::new().unwrap(), [Chain::default(); 3]);
        let cqe = |id| Cqe { srq_wr_id: id, ..Cqe::default() };
        backlog.push(&mut chains, 0, cqe(7)).unwrap();
        for round in 0..1000 {
            (0..100).for_each(|id| backlog.push(&mut chains, 1, cqe(id)).unwrap());
            backlog.push(&mut chains, 2, cqe(round)).unwrap();
            let removed = std::iter::from_fn(|| backlog.pop_from(&mut chains, 1));
            assert!(removed.map(|cqe| cqe.srq_wr_id).eq(0..100));
            backlog.shrink(&mut chains);
            assert!(backlog.nodes.capacity() <= 4 * (usize::try_from(round).unwrap() + 2));
        }
        for id in [7].into_iter().chain(0..1000) {
            assert_eq!(backlog.oldest().unwrap().srq_wr_id, id);
            backlog.pop(&mut chains);
        }
        backlog.shrink(&mut chains);
        assert_eq!((backlog.nodes.capacity(), chains), (RESERVED, [Chain::default(); 3]));
    }
}
