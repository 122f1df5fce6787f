use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Release},
    },
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Builder, Error, Resource,
    background::Task,
    exchange::Hooks,
    meters::{Exposition, Meters},
};
use crate::{
    admission::{DEFAULT_MAX_KEYS, Deployment, Engine},
    config::{
        Call, Config, Document, FlowRule, Identity, Invalid, Mode,
        reading::{Format, Source},
        write_resource,
    },
    routing::{Fingerprints, Matched, Rules},
};

/// Flow rules for this process. Clones share the same budgets.
///
/// It is a [`tower::Layer`], and with the `middleware` feature a reqwest middleware. For any other
/// work, see [`Weir::resource`].
#[derive(Clone)]
pub struct Weir {
    pub(super) core: Arc<Core>,
    /// They hold the core, so they are kept beside it, and end with the last clone.
    pub(super) _tasks: Arc<[Task]>,
}

pub(super) struct Core {
    pub engine: Arc<Engine>,
    pub meters: Meters,
    pub hooks: Hooks,
    pub caller: Identity,
    /// Raised once new rules are in force, so that a resource sees cheaply that it is stale.
    pub edition: AtomicU64,
    fingerprints: Fingerprints,
    /// The enforced and shadow rules in force. The lock also keeps two edits apart.
    pub in_force: Mutex<Vec<Arc<FlowRule>>>,
}

impl Weir {
    /// Begins to set one up.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle for work that is not an HTTP call. `name` is a bare name, as in a rule's `match`,
    /// or `METHOD:URL`. Keep the handle: it matches rules once for each change, not for each call.
    pub fn resource(&self, name: &str) -> Result<Resource, Error> {
        Resource::new(self.clone(), name, None)
    }

    /// Like [`Self::resource`], with the value for rules keyed by a header, query or JSON field.
    pub fn keyed_resource(&self, name: &str, key: &str) -> Result<Resource, Error> {
        Resource::new(self.clone(), name, Some(key))
    }

    /// Replaces all rules with a TOML or JSON document. One with an error changes nothing. A rule
    /// that keeps its name keeps what it has spent. A followed server's next revision replaces it.
    pub fn set_rules(&self, document: impl ToString) -> Result<(), Error> {
        self.core.install(&read_text(&document.to_string())?);
        Ok(())
    }

    /// Adds the counts by resource and by rule, and the breakers' states, to your registry.
    pub fn register(&self, registry: &prometheus::Registry) -> prometheus::Result<()> {
        registry.register(Box::new(Exposition::new(self.core.clone())?))
    }
}

impl fmt::Debug for Weir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weir").finish_non_exhaustive()
    }
}

impl Core {
    pub fn new(caller: Identity, hooks: Hooks) -> Self {
        Self {
            engine: Engine::new(Deployment::Embedded, DEFAULT_MAX_KEYS).into(),
            meters: Meters::default(),
            hooks,
            caller,
            edition: 0.into(),
            fingerprints: Fingerprints::new(&rand::random()),
            in_force: Mutex::default(),
        }
    }

    pub fn install(&self, config: &Config) {
        let mut in_force = self.in_force.lock();
        let rules = Rules::compile(config, self.fingerprints, |name| self.meters.rule(name));
        self.engine.install(rules.into());
        self.edition.fetch_add(1, Release);
        *in_force = config.flow_rules().filter(|rule| rule.mode != Mode::Off).cloned().collect();
        if config.connection_rules().next().is_some() {
            tracing::info!("connection rules hold only at the gateway, not in this process");
        }
    }
}

/// Appends the name that the gateway would count the call under.
pub(super) fn write_label(label: &mut String, rules: &Rules, call: &Call, matched: &Matched) {
    let upstream = call.upstream.as_ref().and_then(|name| rules.upstream(name));
    write_resource(label, call, upstream.map(AsRef::as_ref), matched.keyed_segments());
}

pub(super) fn read_value(value: &Value) -> Result<Config, Invalid> {
    let document = Document::read(value)?;
    document.check()?;
    Ok(document.items.into_iter().collect())
}

pub(super) fn read_text(text: &str) -> Result<Config, Error> {
    let format = if text.trim_start().starts_with('{') { Format::Json } else { Format::Toml };
    read_bytes("the rules", text.as_bytes(), format)
}

pub(super) fn read_bytes(what: &str, bytes: &[u8], format: Format) -> Result<Config, Error> {
    let source = Source::parse(bytes, format).map_err(|error| Error::invalid(what, error))?;
    read_value(&source.value).map_err(|Invalid(errors)| {
        let lines = source.lines_of(&errors).into_iter().zip(&errors);
        let lines: Vec<_> = lines.map(|(line, error)| format!("line {line}: {error}")).collect();
        Error::invalid(what, lines.join("; "))
    })
}
