use std::collections::HashSet;

use super::{Rejection, Snapshot};
use crate::{
    clock,
    config::{
        Change, Config, Conflict, Document, Grant, Invalid, Item, Kind, MAX_ITEMS_PER_KIND, Role,
        Stamp,
    },
};

pub enum Edit {
    Put(Item, Expect),
    Delete(Kind, String, Expect),
    /// Adds and updates items. With `prune`, also deletes those that the document leaves out. In
    /// this and the later variants, `expect` refers to the latest revision.
    Apply {
        document: Document,
        prune: bool,
        expect: Expect,
        dry_run: bool,
    },
    /// Restores an earlier configuration.
    Rollback {
        to: Config,
        expect: Expect,
        dry_run: bool,
    },
    /// Undoes one revision's changes, if none of their items has changed since.
    Revert {
        changes: Vec<Change>,
        expect: Expect,
        dry_run: bool,
    },
    DropExpired,
}

/// An edit's precondition: what the author expects the current state to be.
#[derive(Clone, Debug)]
pub enum Expect {
    Anything,
    /// The edit creates an item, so an existing name is a conflict.
    NewName,
    Nothing,
    Something,
    OneOf(Vec<String>),
}

impl Expect {
    pub(super) fn check(&self, noun: &str, present_tag: Option<String>) -> Result<(), Rejection> {
        match (self, present_tag) {
            (Self::NewName, Some(_)) => Err(Rejection::Conflict(Invalid::field(
                "name",
                format!("another {noun} has this name; choose a new one, or edit that one"),
            ))),
            (Self::OneOf(tags), Some(tag)) if tags.contains(&tag) => Ok(()),
            (Self::OneOf(_), _) | (Self::Nothing, Some(_)) | (Self::Something, None) => {
                Err(Rejection::Stale)
            }
            _ => Ok(()),
        }
    }
}

impl Edit {
    pub(super) fn is_dry_run(&self) -> bool {
        match self {
            Self::Apply { dry_run, .. }
            | Self::Rollback { dry_run, .. }
            | Self::Revert { dry_run, .. } => *dry_run,
            Self::Put(..) | Self::Delete(..) | Self::DropExpired => false,
        }
    }

    /// Returns the configuration after this edit, and the changes.
    pub(super) fn plan(
        &self,
        before: &Snapshot,
        role: Role,
    ) -> Result<(Config, Vec<Change>), Rejection> {
        if let Self::Apply { expect, .. }
        | Self::Rollback { expect, .. }
        | Self::Revert { expect, .. } = self
        {
            let latest = before.revision.to_string();
            expect
                .check("revision", Some(latest.clone()))
                .map_err(|_| Rejection::Behind(latest))?;
        }
        let mut config = Config::clone(&before.config);
        let changes = self.apply_to(&mut config)?;
        if let Some(change) = changes.iter().find(|change| !role.may_change(change.kind)) {
            return Err(Rejection::Forbidden { role, noun: change.kind.noun() });
        }
        for kind in Kind::ALL {
            check_count(kind.noun(), config.list(kind).len())?;
        }
        self.check_stamps(&config, &changes)?;
        self.check_failovers(&config, &changes)?;
        let changed: HashSet<_> =
            changes.iter().map(|change| (change.kind, &change.name)).collect();
        let checked = config.check(|kind, name| changed.contains(&(kind, name)));
        let checked = checked.and_then(|()| check_tokens(before, &config));
        checked.map_err(|conflict| Rejection::Conflict(self.locate(conflict)))?;
        Ok((config, changes))
    }

    /// Every stamp needs its allocator.
    fn check_stamps(&self, config: &Config, changes: &[Change]) -> Result<(), Rejection> {
        for upstream in config.upstreams() {
            let Some(Stamp { allocator, .. }) = &upstream.stamp else { continue };
            if config.get(Kind::Allocator, allocator).is_some() {
                continue;
            }
            let is_being_deleted = changes
                .iter()
                .any(|change| (change.kind, &change.name) == (Kind::Allocator, allocator));
            if is_being_deleted {
                let why = format!(
                    "upstream {} stamps calls from this allocator; remove its stamp first",
                    upstream.name
                );
                let conflict =
                    Conflict { item: (Kind::Allocator, allocator.clone()), invalid: why.into() };
                return Err(Rejection::Conflict(self.locate(conflict)));
            }
            let why = format!("there is no allocator named {allocator}; create it first");
            let invalid = Invalid::field("allocator", why).under("stamp");
            let conflict = Conflict { item: (Kind::Upstream, upstream.name.clone()), invalid };
            return Err(Rejection::Invalid(self.locate(conflict)));
        }
        Ok(())
    }

    pub(super) fn locate(&self, conflict: Conflict) -> Invalid {
        match self {
            Self::Apply { document, .. } => document.locate(conflict),
            _ => conflict.invalid,
        }
    }

    fn apply_to(&self, config: &mut Config) -> Result<Vec<Change>, Rejection> {
        let now = clock::timestamp();
        let has_expired =
            |item: &Item| matches!(item, Item::FlowRule(rule) if rule.has_expired(now));
        match self {
            Self::Put(item, _) if has_expired(item) => {
                Err(Invalid::field("expires_at", format!("is in the past; it is now {now:.0}"))
                    .into())
            }
            Self::DropExpired => Ok(remove_where(config, has_expired)),
            Self::Rollback { to, .. } => {
                let mut changes: Vec<_> = to
                    .items()
                    .filter(|item| !has_expired(item))
                    .filter_map(|item| config.put(item.clone()))
                    .collect();
                changes.extend(remove_where(config, |item| {
                    to.get(item.kind(), item.name()).is_none_or(has_expired)
                }));
                Ok(changes)
            }
            Self::Revert { changes, .. } => {
                check_unchanged_since(config, changes)?;
                let undo = |change: &Change| match &change.before {
                    Some(item) if !has_expired(item) => config.put(item.clone()),
                    _ => config.remove(change.kind, &change.name),
                };
                Ok(changes.iter().filter_map(undo).collect())
            }
            Self::Put(item, expect) => {
                expect.check(
                    item.kind().noun(),
                    config.get(item.kind(), item.name()).map(Item::tag),
                )?;
                Ok(config.put(item.clone()).into_iter().collect())
            }
            Self::Delete(kind, name, expect) => {
                let change = config
                    .remove(*kind, name)
                    .ok_or_else(|| Rejection::not_found(kind.noun(), name))?;
                expect.check(kind.noun(), change.before.as_ref().map(Item::tag))?;
                Ok(vec![change])
            }
            Self::Apply { document, prune, .. } => {
                // A file that still lists an expired rule must not fail to apply.
                let is_expired_and_absent = |item: &&Item| {
                    has_expired(item) && config.get(item.kind(), item.name()).is_none()
                };
                let items: Vec<_> =
                    document.items.iter().filter(|item| !is_expired_and_absent(item)).collect();
                let mut changes: Vec<_> =
                    items.into_iter().filter_map(|item| config.put(item.clone())).collect();
                if *prune {
                    let listed: HashSet<_> =
                        document.items.iter().map(|item| (item.kind(), item.name())).collect();
                    // A deploy must not remove a temporary limit that someone set during an
                    // incident.
                    let is_temporary = |item: &Item| matches!(item, Item::FlowRule(rule) if rule.expires_at.is_some());
                    changes.extend(remove_where(config, |item| {
                        !listed.contains(&(item.kind(), item.name())) && !is_temporary(item)
                    }));
                }
                Ok(changes)
            }
        }
    }
}

fn check_unchanged_since(config: &Config, changes: &[Change]) -> Result<(), Rejection> {
    const MOST_NAMED: usize = 20;
    let changed_since = changes.iter().filter(|change| !change.is_in_force(config));
    let mut names: Vec<_> =
        changed_since.map(|it| format!("{} {}", it.kind.noun(), it.name)).collect();
    let verb = match names.len() {
        0 => return Ok(()),
        1 => "has",
        _ => "have",
    };
    if names.len() > MOST_NAMED {
        let more = names.drain(MOST_NAMED..).count();
        names.push(format!("and {more} more"));
    }
    let why = format!("{} {verb} changed since; undo the later changes first", names.join(", "));
    Err(Rejection::Conflict(why.into()))
}

fn remove_where(config: &mut Config, is_unwanted: impl Fn(&Item) -> bool) -> Vec<Change> {
    let unwanted: Vec<_> = config.items().filter(|item| is_unwanted(item)).cloned().collect();
    unwanted.iter().filter_map(|item| config.remove(item.kind(), item.name())).collect()
}

pub(super) fn check_count(noun: &str, count: usize) -> Result<(), Invalid> {
    if count > MAX_ITEMS_PER_KIND {
        return Err(format!(
            "there can be at most {MAX_ITEMS_PER_KIND} {noun}s; delete some first"
        )
        .into());
    }
    Ok(())
}

fn check_tokens(before: &Snapshot, config: &Config) -> Result<(), Conflict> {
    for (name, stored) in before.tokens.iter() {
        if let Grant::Caller(caller) = &stored.token.grant
            && config.get(Kind::Caller, caller).is_none()
            && before.config.get(Kind::Caller, caller).is_some()
        {
            let invalid =
                format!("token {name} belongs to caller {caller}; delete the token first").into();
            return Err(Conflict { item: (Kind::Caller, caller.clone()), invalid });
        }
    }
    Ok(())
}
