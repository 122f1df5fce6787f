use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;

/// The label that all values past a bound share.
pub const OTHER: &str = "other";

/// Label values and their metrics, first come first served.
pub struct Bounded<T: ?Sized> {
    entries: RwLock<HashMap<Box<str>, Arc<T>>>,
    for_anything: usize,
    /// Higher, so that stray traffic cannot crowd out what the configuration names.
    for_configured: usize,
}

impl<T: ?Sized> Bounded<T> {
    pub fn new(for_anything: usize, for_configured: usize) -> Self {
        Self { entries: RwLock::default(), for_anything, for_configured }
    }

    /// `make` gets the label to use: `key`, or [`OTHER`] past the bound.
    pub fn get(&self, key: &str, configured: bool, make: impl FnOnce(&str) -> Arc<T>) -> Arc<T> {
        let most = if configured { self.for_configured } else { self.for_anything };
        let label = |entries: &HashMap<_, _>| {
            if entries.len() < most || entries.contains_key(key) { key } else { OTHER }
        };
        {
            let entries = self.entries.read();
            if let Some(found) = entries.get(key).or_else(|| entries.get(label(&entries))) {
                return found.clone();
            }
        }
        let mut entries = self.entries.write();
        let label = label(&entries);
        entries.entry(label.into()).or_insert_with(|| make(label)).clone()
    }

    /// Whether [`Self::get`] would give `key` a label of its own.
    pub fn has_room(&self, key: &str, configured: bool) -> bool {
        let most = if configured { self.for_configured } else { self.for_anything };
        let entries = self.entries.read();
        entries.len() < most || entries.contains_key(key)
    }

    pub fn is_crowded(&self) -> bool {
        self.entries.read().len() * 2 >= self.for_anything
    }

    /// Removes unused labels, but only to make room: a counter that comes and goes with each rare
    /// call would never be seen to rise.
    pub fn expire(&self, on_removal: impl Fn(&T)) {
        if self.is_crowded() {
            self.remove_unused(on_removal);
        }
    }

    /// Removes the labels whose entry nothing else refers to.
    pub fn remove_unused(&self, on_removal: impl Fn(&T)) {
        let mut entries = self.entries.write();
        for (_, entry) in entries.extract_if(|_, entry| Arc::strong_count(entry) == 1) {
            on_removal(&entry);
        }
    }

    pub fn labelled(&self) -> Vec<(Box<str>, Arc<T>)> {
        self.entries.read().iter().map(|(label, entry)| (label.clone(), entry.clone())).collect()
    }
}
