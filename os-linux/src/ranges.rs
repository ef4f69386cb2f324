//! Ordered sets of address ranges, in storage that the caller lends.
//!
//! Each set is a treap whose nodes also know the highest end below them, so that finding a range
//! that holds an address takes logarithmic time even where ranges overlap. A node's priority is a
//! hash of its index. Nodes are used from the start of the storage, so its tail stays untouched.

use core::mem::MaybeUninit;

/// A node's position in the storage.
pub type Id = u32;
const NONE: Id = Id::MAX;

#[derive(Clone, Copy)]
pub struct Node<T> {
    pub start: usize,
    pub end: usize,
    pub value: T,
    highest_end: usize,
    /// The lower and the higher subtree. A free node's first is the next free node.
    children: [Id; 2],
}

/// One set: the root of its tree.
#[derive(Clone, Copy)]
pub struct Set(Id);

impl Set {
    pub const EMPTY: Self = Self(NONE);
}

/// The nodes that several sets share.
pub struct Ranges<'a, T> {
    storage: &'a mut [MaybeUninit<Node<T>>],
    /// How many nodes, from the first, have been written.
    used: usize,
    free: Id,
}

impl<'a, T: Copy> Ranges<'a, T> {
    pub fn new(storage: &'a mut [MaybeUninit<Node<T>>]) -> Self {
        Self { storage, used: 0, free: NONE }
    }

    pub fn get(&self, id: Id) -> Option<&Node<T>> {
        let node = self.storage.get(..self.used)?.get(id as usize)?;
        // SAFETY: the first `used` nodes have been written.
        Some(unsafe { node.assume_init_ref() })
    }

    fn node_mut(&mut self, id: Id) -> Option<&mut Node<T>> {
        let node = self.storage.get_mut(..self.used)?.get_mut(id as usize)?;
        // SAFETY: the first `used` nodes have been written.
        Some(unsafe { node.assume_init_mut() })
    }

    pub fn value_mut(&mut self, id: Id) -> Option<&mut T> {
        self.node_mut(id).map(|node| &mut node.value)
    }

    /// Adds `start..end`, unless the storage is full.
    pub fn insert(&mut self, set: &mut Set, start: usize, end: usize, value: T) -> Option<Id> {
        let node = Node { start, end, value, highest_end: end, children: [NONE; 2] };
        let id = match self.get(self.free).map(|free| free.children[0]) {
            Some(next) => core::mem::replace(&mut self.free, next),
            None => Id::try_from(self.used).ok().filter(|&id| id != NONE)?,
        };
        self.storage.get_mut(id as usize)?.write(node);
        self.used = self.used.max(id as usize + 1);
        let [lower, higher] = self.split(set.0, (start, id));
        let lower = self.join(lower, id);
        set.0 = self.join(lower, higher);
        Some(id)
    }

    /// Takes out a node that one of the searches has found in `set`.
    pub fn remove(&mut self, set: &mut Set, id: Id) -> Option<Node<T>> {
        let node = *self.get(id)?;
        let [lower, rest] = self.split(set.0, (node.start, id));
        let [_, higher] = self.split(rest, (node.start, id + 1));
        set.0 = self.join(lower, higher);
        self.node_mut(id)?.children[0] = core::mem::replace(&mut self.free, id);
        Some(node)
    }

    /// The first node that overlaps `start..end` and that `wanted` accepts.
    pub fn find(
        &self,
        set: Set,
        start: usize,
        end: usize,
        wanted: &dyn Fn(&Node<T>) -> bool,
    ) -> Option<Id> {
        let node = self.get(set.0).filter(|node| node.highest_end > start)?;
        let [lower, higher] = node.children.map(Set);
        match self.find(lower, start, end, wanted) {
            None if node.start >= end => None,
            None if node.end > start && wanted(node) => Some(set.0),
            None => self.find(higher, start, end, wanted),
            found => found,
        }
    }

    /// Divides a tree into the nodes before `key` and the rest.
    fn split(&mut self, root: Id, key: (usize, Id)) -> [Id; 2] {
        let Some(node) = self.get(root) else {
            return [NONE; 2];
        };
        let side = usize::from((node.start, root) < key);
        let mut parts = self.split(node.children[side], key);
        self.attach(root, side, parts[1 - side]);
        parts[1 - side] = root;
        parts
    }

    /// Joins two trees, of which the first has the lower keys.
    fn join(&mut self, lower: Id, higher: Id) -> Id {
        let (root, side, child) = match (self.get(lower), self.get(higher)) {
            (None, _) => return higher,
            (_, None) => return lower,
            (Some(node), _) if priority(lower) > priority(higher) => {
                (lower, 1, self.join(node.children[1], higher))
            }
            (_, Some(node)) => (higher, 0, self.join(lower, node.children[0])),
        };
        self.attach(root, side, child);
        root
    }

    fn attach(&mut self, parent: Id, side: usize, child: Id) {
        let Some(mut node) = self.get(parent).copied() else {
            return;
        };
        node.children[side] = child;
        let below = node.children.iter().filter_map(|&child| self.get(child));
        node.highest_end = below.fold(node.end, |highest, child| highest.max(child.highest_end));
        if let Some(place) = self.node_mut(parent) {
            *place = node;
        }
    }
}

fn priority(id: Id) -> u32 {
    let mixed = (id ^ (id >> 16)).wrapping_mul(0x7FEB_352D);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x846C_A68B);
    mixed ^ (mixed >> 16)
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::{vec, vec::Vec};

    fn depth(ranges: &Ranges<()>, id: Id) -> usize {
        let deepest = |node: &Node<()>| node.children.map(|child| depth(ranges, child));
        ranges.get(id).map_or(0, |node| 1 + deepest(node).into_iter().max().unwrap())
    }

    #[test]
    fn agrees_with_a_list_while_ranges_overlap_and_the_storage_fills() {
        let mut storage = vec![MaybeUninit::uninit(); 64];
        let (mut ranges, mut set) = (Ranges::new(&mut storage), Set::EMPTY);
        let mut list: Vec<(usize, Id, usize)> = Vec::new();
        let mut random = (1..).map(|step| priority(step) as usize);
        for _ in 0..20_000 {
            let start = random.next().unwrap() % 1000;
            let end = start + 1 + random.next().unwrap() % 40;
            if random.next().unwrap() % 3 > 0 {
                let id = ranges.insert(&mut set, start, end, ());
                assert_eq!(id.is_some(), list.len() < 64);
                list.extend(id.map(|id| (start, id, end)));
                continue;
            }
            let expected = list.iter().filter(|range| range.0 < end && range.2 > start).min();
            let found = ranges.find(set, start, end, &|_| true);
            assert_eq!(found, expected.map(|range| range.1));
            if let Some(id) = found {
                ranges.remove(&mut set, id).unwrap();
                list.retain(|range| range.1 != id);
            }
        }
    }

    #[test]
    fn stays_shallow_when_addresses_come_in_order() {
        let mut storage = vec![MaybeUninit::uninit(); 50_000];
        let (mut ranges, mut set) = (Ranges::new(&mut storage), Set::EMPTY);
        for page in 0..50_000 {
            ranges.insert(&mut set, page << 12, (page + 1) << 12, ()).unwrap();
        }
        assert!(depth(&ranges, set.0) < 50);
    }
}
