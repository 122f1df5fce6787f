//! Finds the path segments that hold names, such as a user's, by how many values they take.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::FixedState};

/// What stands for a folded segment. It is what stands for an ID, too.
pub const PLACEHOLDER: &str = "{id}";
/// A segment folds when one more value than this appears in it.
pub const MAX_VALUES: usize = 64;
pub const MAX_PATHS: usize = 500;
/// A value keeps its own label through a fold, or gets it back, if it has had this many times the
/// median's calls, as `/users/me` has among `/users/NAME`.
const BUSY_FACTOR: u64 = 10;
/// Past this many paths no value gets its label back, so that new endpoints still have room.
const MAX_PATHS_FOR_BUSY: usize = MAX_PATHS * 4 / 5;
/// How many values without a label a folded segment counts the calls of.
const MAX_UNLABELLED: usize = 2 * MAX_VALUES;

/// The paths that have a label, for one upstream or origin.
#[derive(Default)]
pub struct PathTree {
    root: Node,
    paths: usize,
    /// How often a segment has folded or a value has got its label back. Either changes labels
    /// that were given before it.
    pub changes: u64,
}

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, Node>,
    /// Whether values that are not among the children become [`PLACEHOLDER`].
    is_folded: bool,
    /// The calls of values that are not among the children, by their hash. Before a fold, those
    /// are the values that there was no room for.
    unlabelled: HashMap<u64, u64>,
    /// When a value last got its label back.
    restored_ms: u64,
    ends_a_path: bool,
    used_ms: u64,
}

impl PathTree {
    /// Appends the path with its folded segments replaced. `None` if it is new and there is no room.
    /// `named` has a bit for each segment that must not fold.
    /// `calls` lists the labels given so far with their calls, and is read only for a fold.
    pub fn write_label<'a>(
        &mut self,
        label: &mut String,
        path: &str,
        named: impl Fn() -> u64,
        now_ms: u64,
        may_grow: bool,
        calls: impl Iterator<Item = (&'a str, u64)> + Clone,
    ) -> Option<()> {
        let start = label.len();
        let mut node = &mut self.root;
        for (mut segment, position) in path.split('/').skip(1).zip(0..) {
            label.push('/');
            if !node.children.contains_key(segment) {
                let has_room = |paths| may_grow && paths < MAX_PATHS;
                if !node.is_folded {
                    let earlier_calls = node.unlabelled.remove(&hash(segment)).unwrap_or(0);
                    if node.children.len() + node.unlabelled.len() >= MAX_VALUES {
                        self.paths -= node.fold(&label[start..], calls.clone());
                        self.changes += 1;
                    } else if !has_room(self.paths) {
                        node.unlabelled.insert(hash(segment), earlier_calls + 1);
                    }
                }
                if node.is_folded && named().checked_shr(position).unwrap_or(0) & 1 == 0 {
                    segment = PLACEHOLDER;
                }
                if !node.children.contains_key(segment) {
                    if !has_room(self.paths) {
                        return None;
                    }
                    node.children.insert(segment.into(), Node::default());
                }
            }
            label.push_str(segment);
            node = node.children.get_mut(segment)?;
            node.used_ms = now_ms;
        }
        if !node.ends_a_path {
            if !may_grow || self.paths >= MAX_PATHS {
                return None;
            }
            node.ends_a_path = true;
            self.paths += 1;
        }
        Some(())
    }

    /// Counts a call whose path was folded, and gives a value that has become busy its label back.
    pub fn count_folded(&mut self, path: &str, now_ms: u64) {
        let mut node = &mut self.root;
        for mut segment in path.split('/').skip(1) {
            if node.is_folded && !node.children.contains_key(segment) {
                let calls = node.count_unlabelled(segment);
                // One value a second, so that its paths are counted before the next one's turn.
                let has_room = self.paths < MAX_PATHS_FOR_BUSY
                    && node.children.len() < MAX_VALUES
                    && node.restored_ms != now_ms;
                let is_busy = || calls >= busy_calls(node.unlabelled.values().copied());
                if has_room && calls >= BUSY_FACTOR && is_busy() {
                    node.unlabelled.remove(&hash(segment));
                    node.children
                        .insert(segment.into(), Node { used_ms: now_ms, ..Node::default() });
                    node.restored_ms = now_ms;
                    self.changes += 1;
                    return;
                }
                segment = PLACEHOLDER;
            }
            let Some(child) = node.children.get_mut(segment) else { return };
            node = child;
        }
    }

    /// Whether this label is one that it still gives.
    pub fn has(&self, label: &str) -> bool {
        let mut segments = label.split('/').skip(1);
        segments.try_fold(&self.root, |node, segment| node.children.get(segment)).is_some()
    }

    /// Forgets the paths and the folds that have not been used since `since_ms`.
    pub fn expire(&mut self, since_ms: u64) {
        self.root.expire(since_ms);
        self.paths = self.root.paths();
    }
}

impl Node {
    /// `prefix` is the label up to its children. Gives the number of paths that it dropped.
    fn fold<'a>(&mut self, prefix: &str, calls: impl Iterator<Item = (&'a str, u64)>) -> usize {
        let mut by_value = HashMap::<&str, u64>::default();
        for (label, calls) in calls {
            if let Some(value) = label.strip_prefix(prefix).and_then(|rest| rest.split('/').next())
            {
                *by_value.entry(value).or_default() += calls;
            }
        }
        let calls_of = |value: &str| by_value.get(value).copied().unwrap_or(0);
        let busy = busy_calls(self.children.keys().map(|value| calls_of(value)));

        let before = self.paths();
        let is_quiet = |value: &str| value != PLACEHOLDER && calls_of(value) < busy;
        let quiet = self.children.extract_if(|value, _| is_quiet(value));
        self.unlabelled.extend(quiet.map(|(value, _)| (hash(&value), calls_of(&value))));
        self.is_folded = true;
        before - self.paths()
    }

    /// Gives the value's calls so far. The quieter half of the values make room for a new one.
    fn count_unlabelled(&mut self, value: &str) -> u64 {
        let key = hash(value);
        if self.unlabelled.len() >= MAX_UNLABELLED && !self.unlabelled.contains_key(&key) {
            let mut values = Vec::from_iter(self.unlabelled.drain());
            values.sort_unstable_by_key(|(_, calls)| *calls);
            self.unlabelled.extend(values.into_iter().rev().take(MAX_UNLABELLED / 2));
        }
        let calls = self.unlabelled.entry(key).or_default();
        *calls += 1;
        *calls
    }

    fn expire(&mut self, since_ms: u64) {
        self.children.retain(|_, child| child.used_ms >= since_ms);
        self.is_folded &= self.children.contains_key(PLACEHOLDER);
        if self.is_folded {
            // Older calls weigh less, so that a value is judged by what it does now.
            for calls in self.unlabelled.values_mut() {
                *calls /= 2;
            }
        } else {
            self.unlabelled = HashMap::default();
        }
        for child in self.children.values_mut() {
            child.expire(since_ms);
        }
    }

    fn paths(&self) -> usize {
        usize::from(self.ends_a_path) + self.children.values().map(Self::paths).sum::<usize>()
    }
}

fn hash(value: &str) -> u64 {
    FixedState::default().hash_one(value)
}

/// How many calls make a value busy among values that have had these.
fn busy_calls(calls: impl Iterator<Item = u64>) -> u64 {
    let mut calls = Vec::from_iter(calls);
    calls.sort_unstable();
    calls.get(calls.len() / 2).map_or(1, |median| *median.max(&1)) * BUSY_FACTOR
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(tree: &mut PathTree, path: &str, now_ms: u64) -> Option<String> {
        let mut label = String::new();
        let calls = [("/users/me/keys", 10), ("/users/u1", 9)];
        tree.write_label(&mut label, path, || 0, now_ms, true, calls.into_iter()).map(|()| label)
    }

    #[test]
    fn a_segment_with_many_values_folds_and_its_busy_values_and_neighbours_keep_their_labels() {
        let mut tree = PathTree::default();
        for path in ["", "/", "/items", "/users/me/keys"] {
            assert_eq!(label(&mut tree, path, 0).unwrap(), path);
        }
        for user in 1..MAX_VALUES {
            let path = format!("/users/u{user}");
            assert_eq!(label(&mut tree, &path, 0).unwrap(), path);
        }
        for (path, expected) in [
            ("/users/ada/keys", "/users/{id}/keys"),
            ("/users/u1", "/users/{id}"),
            ("/users/me/keys", "/users/me/keys"),
            ("/items", "/items"),
        ] {
            assert_eq!(label(&mut tree, path, 0).unwrap(), expected);
        }
        assert_eq!((tree.changes, tree.paths), (1, 6));
    }

    #[test]
    fn a_full_tree_labels_only_what_it_knows_until_idle_paths_expire() {
        let mut tree = PathTree::default();
        for number in 0..MAX_PATHS {
            label(&mut tree, &format!("/{}/{}", number / 25, number % 25), 0).unwrap();
        }
        assert_eq!(label(&mut tree, "/new", 1), None);
        assert_eq!(label(&mut tree, "/0", 1), None);
        assert_eq!(label(&mut tree, "/0/0", 1).unwrap(), "/0/0");
        tree.expire(1);
        assert_eq!(tree.paths, 1);
        assert_eq!(label(&mut tree, "/new", 2).unwrap(), "/new");
    }

    #[test]
    fn a_fold_lasts_while_it_is_used() {
        let mut tree = PathTree::default();
        for user in 0..=MAX_VALUES {
            label(&mut tree, &format!("/u{user}"), 5);
        }
        tree.expire(5);
        assert_eq!(label(&mut tree, "/ada", 5).unwrap(), "/{id}");
        tree.expire(6);
        assert_eq!(label(&mut tree, "/ada", 6).unwrap(), "/ada");
    }
}
