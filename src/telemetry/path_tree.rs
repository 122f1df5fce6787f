//! Finds the path segments that hold names, such as a user's, by how many values they take.

use foldhash::HashMap;

/// What stands for a folded segment. It is what stands for an ID, too.
const PLACEHOLDER: &str = "{id}";
/// A segment folds when one more value than this appears in it.
pub const MAX_VALUES: usize = 64;
pub const MAX_PATHS: usize = 500;
/// A value keeps its own label through a fold if it has had this many times the median's calls,
/// as `/users/me` has among `/users/NAME`.
const BUSY_FACTOR: u64 = 10;

/// The paths that have a label, for one upstream or origin.
#[derive(Default)]
pub struct PathTree {
    root: Node,
    paths: usize,
    /// How many segments have ever folded. A fold changes labels that were given before it.
    pub folds: u64,
}

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, Node>,
    /// Whether values that are not among the children become [`PLACEHOLDER`].
    is_folded: bool,
    ends_a_path: bool,
    used_ms: u64,
}

impl PathTree {
    /// Appends the path with its folded segments replaced. `None` if it is new and there is no room.
    /// `calls` lists the labels given so far with their calls, and is read only for a fold.
    pub fn write_label<'a>(
        &mut self,
        label: &mut String,
        path: &str,
        now_ms: u64,
        may_grow: bool,
        calls: impl Iterator<Item = (&'a str, u64)> + Clone,
    ) -> Option<()> {
        let start = label.len();
        let mut node = &mut self.root;
        for mut segment in path.split('/').skip(1) {
            label.push('/');
            if !node.children.contains_key(segment) {
                if !node.is_folded && node.children.len() >= MAX_VALUES {
                    self.paths -= node.fold(&label[start..], calls.clone());
                    self.folds += 1;
                }
                if node.is_folded {
                    segment = PLACEHOLDER;
                }
                if !node.children.contains_key(segment) {
                    if !may_grow || self.paths >= MAX_PATHS {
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
        let mut counts: Vec<_> = self.children.keys().map(|value| calls_of(value)).collect();
        counts.sort_unstable();
        let busy = counts.get(counts.len() / 2).map_or(1, |median| *median.max(&1)) * BUSY_FACTOR;

        let before = self.paths();
        self.children.retain(|value, _| &**value == PLACEHOLDER || calls_of(value) >= busy);
        self.is_folded = true;
        before - self.paths()
    }

    fn expire(&mut self, since_ms: u64) {
        self.children.retain(|_, child| child.used_ms >= since_ms);
        self.is_folded &= self.children.contains_key(PLACEHOLDER);
        for child in self.children.values_mut() {
            child.expire(since_ms);
        }
    }

    fn paths(&self) -> usize {
        usize::from(self.ends_a_path) + self.children.values().map(Self::paths).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(tree: &mut PathTree, path: &str, now_ms: u64) -> Option<String> {
        let (mut label, calls) = (String::new(), [("/users/me/keys", 10), ("/users/u1", 9)]);
        tree.write_label(&mut label, path, now_ms, true, calls.into_iter()).map(|()| label)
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
        assert_eq!((tree.folds, tree.paths), (1, 6));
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
