//! Maps from ranges of addresses, which may overlap, to values.
//!
//! A map is a treap whose nodes also know the highest end and the greatest length below them, so
//! every search takes logarithmic time. A node's priority is a hash of its index.

use super::{GrowableArray, Memory};
use crate::{Error, Result};
use core::ops::Range;

/// Names an entry until it is removed.
pub(crate) type Id = u32;
const NONE: Id = Id::MAX;

/// Takes no memory while it has never had an entry.
pub(crate) struct RangeMap<T> {
    tree: Tree,
    values: GrowableArray<Option<T>>,
}

/// The part that does not depend on the type of the values.
struct Tree {
    nodes: GrowableArray<Node>,
    root: Id,
    /// The first node that is not in use. Its lower child is the next.
    unused: Id,
    len: usize,
}

#[derive(Clone, Copy)]
struct Node {
    start: usize,
    end: usize,
    highest_end: usize,
    longest: usize,
    /// The lower and the higher subtree.
    children: [Id; 2],
}

impl<T> RangeMap<T> {
    pub const fn new(memory: &'static dyn Memory) -> Self {
        let tree = Tree { nodes: GrowableArray::new(memory), root: NONE, unused: NONE, len: 0 };
        Self { tree, values: GrowableArray::new(memory) }
    }

    pub fn len(&self) -> usize {
        self.tree.len
    }

    /// After this, an insertion cannot fail while the map has fewer than `total` entries.
    pub fn reserve(&mut self, total: usize) -> Result<()> {
        let Some(more @ 1..) = total.checked_sub(self.values.len()) else { return Ok(()) };
        if total >= NONE as usize {
            return Err(Error::TooManyAllocations);
        }
        self.tree.nodes.reserve(more).and_then(|()| self.values.reserve(more))
    }

    /// Adds a range that is not empty.
    pub fn insert(&mut self, range: Range<usize>, value: T) -> Result<Id> {
        self.reserve(self.len() + 1)?;
        let id = self.tree.insert(range)?;
        match self.values.get_mut(id as usize) {
            Some(place) => *place = Some(value),
            None => self.values.push(Some(value))?,
        }
        Ok(id)
    }

    pub fn remove(&mut self, id: impl Into<Option<Id>>) -> Option<(Range<usize>, T)> {
        let id = id.into()?;
        let (range, _) = self.get(id)?;
        self.tree.remove(id, range.start);
        Some((range, self.values.get_mut(id as usize)?.take()?))
    }

    /// Gives an entry another range, which must leave it in its place in the order of starts.
    pub fn resize(&mut self, id: Id, range: Range<usize>) {
        if let Some(node) = self.tree.nodes.get_mut(id as usize) {
            (node.start, node.end) = (range.start, range.end);
            self.tree.refresh(self.tree.root, (range.start, id));
        }
    }

    /// Takes an id, or the result of a search.
    pub fn get(&mut self, id: impl Into<Option<Id>>) -> Option<(Range<usize>, &mut T)> {
        let id = id.into()?;
        let node = self.tree.node(id)?;
        Some((node.start..node.end, self.values.get_mut(id as usize)?.as_mut()?))
    }

    /// Every id that has been used, in no order of address.
    pub fn ids(&self) -> Range<Id> {
        0..self.values.len() as Id
    }

    /// The lowest entry that holds all of `range`.
    pub fn covering(&self, range: Range<usize>) -> Option<Id> {
        let id = self.tree.first(range.end, 0)?;
        (self.tree.node(id)?.start <= range.start).then_some(id)
    }

    /// The lowest entry that holds `address`.
    pub fn holding(&self, address: usize) -> Option<Id> {
        self.covering(address..address.checked_add(1)?)
    }

    /// The lowest entry of at least `len` bytes.
    pub fn first_fit(&self, len: usize) -> Option<Id> {
        self.tree.first(0, len)
    }

    /// An entry that starts at `address`.
    pub fn starting_at(&self, address: usize) -> Option<Id> {
        let (start, id) = self.tree.at_or_after((address, 0))?;
        (start == address).then_some(id)
    }

    /// The entries that start in `range`, lowest first.
    pub fn starting_in(&self, range: Range<usize>) -> impl Iterator<Item = (Id, &T)> {
        let first = self.tree.at_or_after((range.start, 0));
        core::iter::successors(first, |&(start, id)| self.tree.at_or_after((start, id + 1)))
            .take_while(move |&(start, _)| start < range.end)
            .filter_map(|(_, id)| Some((id, self.values.get(id as usize)?.as_ref()?)))
    }

    /// The entries that share a byte with `range`, which is not empty, lowest first.
    #[cfg(any(feature = "stream", test))]
    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = (Id, &T)> {
        let lowest = self.tree.first(range.start + 1, 0).and_then(|id| self.tree.node(id));
        let reaches = move |id: Id| self.tree.node(id).is_some_and(|node| node.end > range.start);
        let starts = lowest.map_or(0..0, |lowest| lowest.start..range.end);
        self.starting_in(starts).filter(move |&(id, _)| reaches(id))
    }
}

/// Nodes are ordered by their start, and then by their id.
type Key = (usize, Id);

impl Tree {
    fn node(&self, id: Id) -> Option<&Node> {
        self.nodes.get(id as usize)
    }

    fn insert(&mut self, Range { start, end }: Range<usize>) -> Result<Id> {
        let node = Node { start, end, highest_end: end, longest: end - start, children: [NONE; 2] };
        let id = match self.nodes.get_mut(self.unused as usize) {
            Some(place) => {
                let next = core::mem::replace(place, node).children[0];
                core::mem::replace(&mut self.unused, next)
            }
            None => self.nodes.push(node).map(|()| self.nodes.len() as Id - 1)?,
        };
        // The node goes below all that outrank it, and takes over the subtree that was there.
        let (mut parent, mut side, mut below, rank) = (NONE, 0, self.root, priority(id));
        while let Some(node) = self.nodes.get_mut(below as usize)
            && priority(below) > rank
        {
            node.highest_end = node.highest_end.max(end);
            node.longest = node.longest.max(end - start);
            (parent, side) = (below, usize::from((node.start, below) < (start, id)));
            below = node.children[side];
        }
        if below != NONE {
            let [lower, higher] = self.split(below, (start, id));
            self.attach(id, 0, lower);
            self.attach(id, 1, higher);
        }
        match self.nodes.get_mut(parent as usize) {
            Some(parent) => parent.children[side] = id,
            None => self.root = id,
        }
        self.len += 1;
        Ok(id)
    }

    fn remove(&mut self, id: Id, start: usize) {
        (self.root, self.len) = (self.unlink(self.root, (start, id)), self.len - 1);
        if let Some(node) = self.nodes.get_mut(id as usize) {
            node.children[0] = core::mem::replace(&mut self.unused, id);
        }
    }

    /// The lowest node that reaches `end` and has `len` bytes, of which one is 0.
    fn first(&self, end: usize, len: usize) -> Option<Id> {
        let (mut id, nodes) = (self.root, &*self.nodes);
        loop {
            let node = nodes.get(id as usize)?;
            let [lower, higher] = node.children;
            id = match nodes.get(lower as usize) {
                Some(subtree) if subtree.highest_end >= end && subtree.longest >= len => lower,
                _ if node.end >= end && node.end - node.start >= len => return Some(id),
                _ => higher,
            };
        }
    }

    fn at_or_after(&self, key: Key) -> Option<Key> {
        let (mut id, mut found) = (self.root, None);
        while let Some(node) = self.node(id) {
            let is_before = (node.start, id) < key;
            if !is_before {
                found = Some((node.start, id));
            }
            id = node.children[usize::from(is_before)];
        }
        found
    }

    /// Brings the nodes from the root of a tree down to the one with this key up to date.
    fn refresh(&mut self, root: Id, key: Key) {
        let Some(node) = self.node(root) else { return };
        let side = usize::from((node.start, root) < key);
        let child = node.children[side];
        if root != key.1 {
            self.refresh(child, key);
        }
        self.attach(root, side, child);
    }

    /// Takes the node with this key out of a tree, and returns the tree's new root.
    fn unlink(&mut self, root: Id, key: Key) -> Id {
        let Some(&Node { start, children, .. }) = self.node(root) else { return NONE };
        if (start, root) == key {
            return self.join(children[0], children[1]);
        }
        let side = usize::from((start, root) < key);
        let child = self.unlink(children[side], key);
        self.attach(root, side, child)
    }

    /// Divides a tree into the nodes before `key` and the rest.
    fn split(&mut self, root: Id, key: Key) -> [Id; 2] {
        let Some(node) = self.node(root) else {
            return [NONE; 2];
        };
        let side = usize::from((node.start, root) < key);
        let mut parts = self.split(node.children[side], key);
        parts[1 - side] = self.attach(root, side, parts[1 - side]);
        parts
    }

    /// Joins two trees, of which the first has the lower keys.
    fn join(&mut self, lower: Id, higher: Id) -> Id {
        let (root, side, child) = match (self.node(lower), self.node(higher)) {
            (None, _) => return higher,
            (_, None) => return lower,
            (Some(node), _) if priority(lower) > priority(higher) => {
                (lower, 1, self.join(node.children[1], higher))
            }
            (_, Some(node)) => (higher, 0, self.join(lower, node.children[0])),
        };
        self.attach(root, side, child)
    }

    /// Makes `child` a subtree of `parent`, which it returns.
    fn attach(&mut self, parent: Id, side: usize, child: Id) -> Id {
        let nodes = &mut *self.nodes;
        let Some(sibling) = nodes.get(parent as usize).map(|node| node.children[side ^ 1]) else {
            return parent;
        };
        let extent =
            |id: Id| nodes.get(id as usize).map_or((0, 0), |it| (it.highest_end, it.longest));
        let (one, other) = (extent(child), extent(sibling));
        if let Some(node) = nodes.get_mut(parent as usize) {
            node.children[side] = child;
            node.highest_end = node.end.max(one.0).max(other.0);
            node.longest = (node.end - node.start).max(one.1).max(other.1);
        }
        parent
    }
}

#[inline(always)]
fn priority(id: Id) -> u32 {
    let mixed = (id ^ (id >> 16)).wrapping_mul(0x7FEB_352D);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x846C_A68B);
    mixed ^ (mixed >> 16)
}

/// `tests/tests/memory` builds this file a second time to run these.
#[cfg(test)]
mod tests {
    extern crate std;
    use super::super::StaticArena;
    use super::*;
    use std::vec::Vec;

    static MEMORY: StaticArena<{ 16 << 20 }> = StaticArena::new();

    fn depth(tree: &Tree, id: Id) -> usize {
        let deepest = |node: &Node| node.children.map(|child| depth(tree, child));
        tree.node(id).map_or(0, |node| 1 + deepest(node).into_iter().max().unwrap())
    }

    #[test]
    fn agrees_with_a_list_while_ranges_overlap() {
        let mut map = RangeMap::new(&MEMORY);
        let mut list: Vec<(usize, Id, usize)> = Vec::new();
        let mut random = (1..).map(|step| priority(step) as usize);
        for _ in 0..10_000 {
            let start = random.next().unwrap() % 1000;
            let end = start + 1 + random.next().unwrap() % 40;
            if list.len() < 100 && random.next().unwrap() % 3 > 0 {
                list.push((start, map.insert(start..end, start).unwrap(), end));
                list.sort();
                continue;
            }
            let starts = list.iter().filter(|entry| (start..end).contains(&entry.0));
            let found = map.starting_in(start..end).map(|(id, &value)| (value, id));
            assert!(found.eq(starts.map(|entry| (entry.0, entry.1))));
            let met = list.iter().filter(|entry| entry.0 < end && entry.2 > start);
            assert!(map.overlapping(start..end).map(|(id, _)| id).eq(met.map(|entry| entry.1)));
            let fit = list.iter().find(|entry| entry.2 - entry.0 >= end - start);
            assert_eq!(map.first_fit(end - start), fit.map(|entry| entry.1));
            let cover = list.iter().find(|entry| entry.0 <= start && entry.2 >= end).copied();
            assert_eq!(map.covering(start..end), cover.map(|entry| entry.1));
            if let Some((start, id, _)) = cover.filter(|_| end.is_multiple_of(3)) {
                map.resize(id, start..end);
                list.iter_mut().filter(|entry| entry.1 == id).for_each(|entry| entry.2 = end);
            } else if let Some((start, id, end)) = cover {
                assert_eq!((map.remove(id), map.remove(id)), (Some((start..end, start)), None));
                list.retain(|entry| entry.1 != id);
            }
        }
    }

    #[test]
    fn stays_shallow_when_addresses_come_in_order() {
        let mut map = RangeMap::new(&MEMORY);
        for page in 0..50_000 {
            map.insert(page << 12..(page + 1) << 12, ()).unwrap();
        }
        assert!(depth(&map.tree, map.tree.root) < 50);
    }
}
