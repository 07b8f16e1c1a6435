//! Who holds how much of something that is shared, so that the heaviest holder can be the one to give way.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

/// Items with a weight, by holder and then in the order of their keys. A holder is forgotten with its last item.
pub struct Accounts<Holder, Key, Item> {
    by_holder: HashMap<Holder, Account<Key, Item>>,
    ranking: BTreeSet<(usize, Holder)>,
    total: usize,
}

struct Account<Key, Item> {
    weight: usize,
    items: BTreeMap<Key, (Item, usize)>,
}

impl<Holder, Key, Item> Default for Accounts<Holder, Key, Item> {
    fn default() -> Self {
        Self { by_holder: HashMap::new(), ranking: BTreeSet::new(), total: 0 }
    }
}

impl<Holder: Clone + Ord + Hash, Key: Copy + Ord, Item> Accounts<Holder, Key, Item> {
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn holders(&self) -> usize {
        self.by_holder.len()
    }

    pub fn weight_of(&self, holder: &Holder) -> usize {
        self.by_holder.get(holder).map_or(0, |account| account.weight)
    }

    /// The holder must not have this key yet.
    pub fn insert(&mut self, holder: &Holder, key: Key, item: Item, weight: usize) {
        let account =
            self.by_holder.entry(holder.clone()).or_insert_with(|| Account { weight: 0, items: BTreeMap::new() });
        self.ranking.remove(&(account.weight, holder.clone()));
        account.items.insert(key, (item, weight));
        account.weight += weight;
        self.total += weight;
        self.ranking.insert((account.weight, holder.clone()));
    }

    pub fn remove(&mut self, holder: &Holder, key: Key) -> Option<Item> {
        let account = self.by_holder.get_mut(holder)?;
        let (item, weight) = account.items.remove(&key)?;
        self.ranking.remove(&(account.weight, holder.clone()));
        account.weight -= weight;
        self.total -= weight;
        if account.items.is_empty() {
            self.by_holder.remove(holder);
        } else {
            self.ranking.insert((account.weight, holder.clone()));
        }
        Some(item)
    }

    /// Each holder with its weight and its first key, from the lightest to the heaviest.
    pub fn ranked(&self) -> impl DoubleEndedIterator<Item = (&Holder, usize, Key)> {
        self.ranking.iter().filter_map(|(weight, holder)| {
            let (first, _) = self.by_holder.get(holder)?.items.first_key_value()?;
            Some((holder, *weight, *first))
        })
    }

    /// Removes the first item of the heaviest holder.
    pub fn pop_heaviest(&mut self) -> Option<Item> {
        let (holder, _, key) = self.ranked().next_back()?;
        self.remove(&holder.clone(), key)
    }

    /// Removes the first item of the lightest holder.
    pub fn pop_lightest(&mut self) -> Option<(Key, Item)> {
        let (holder, _, key) = self.ranked().next()?;
        Some((key, self.remove(&holder.clone(), key)?))
    }
}

#[cfg(test)]
mod tests {
    use super::Accounts;

    #[test]
    fn the_heaviest_gives_way_until_another_is_heavier() {
        let mut accounts = Accounts::default();
        for (key, (holder, weight)) in [("a", 3), ("b", 7), ("a", 3), ("a", 3), ("c", 1)].into_iter().enumerate() {
            accounts.insert(&holder, key, key, weight);
        }
        assert_eq!((accounts.total(), accounts.holders(), accounts.weight_of(&"a")), (17, 3, 9));
        assert_eq!(accounts.pop_lightest(), Some((4, 4)));
        assert_eq!(std::iter::from_fn(|| accounts.pop_heaviest()).collect::<Vec<_>>(), [0, 1, 2, 3]);
        assert_eq!((accounts.total(), accounts.holders(), accounts.ranking.len()), (0, 0, 0));
    }
}
