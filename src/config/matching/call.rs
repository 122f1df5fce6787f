use std::{sync::Arc, time::Duration};

use http::Method;

use super::{Origin, path};
use crate::config::{Key, Name, Upstream, VendorCall};

/// What rules can see of a call.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub origin: Origin,
    /// In [`path::canonical`] form. A tunnel has none.
    pub path: Option<String>,
    /// The [`path::other_readings`] of the path as it was written. Most calls have none.
    pub other_paths: Vec<String>,
    pub upstream: Option<Name>,
    /// Whether it came by the route of `upstream`, and so is a call to no other upstream.
    pub is_routed: bool,
    pub caller: Identity,
    /// What it calls itself in `Outweir-Resource`.
    pub names: Vec<Name>,
    /// Fingerprints of the values that its rules' keys read, which may be secrets.
    pub keys: Vec<(Key, u64)>,
    /// What it says it costs, by the header that a rule reads.
    pub costs: Vec<(Key, u64)>,
    /// After this long its caller has said it will give up.
    pub timeout: Option<Duration>,
    /// Its `Outweir-Max-Wait`.
    pub max_wait: Option<Duration>,
    /// `None` if it is held to no vendor's budget.
    pub vendor: Option<Arc<VendorCall>>,
}

impl Call {
    /// A tunnel for nobody in particular, which is also the least that any call to `origin` is.
    pub fn tunnel(origin: Origin) -> Self {
        Self {
            method: Method::CONNECT,
            origin,
            path: None,
            other_paths: Vec::new(),
            upstream: None,
            is_routed: false,
            caller: Identity::Unnamed,
            names: Vec::new(),
            keys: Vec::new(),
            costs: Vec::new(),
            timeout: None,
            max_wait: None,
            vendor: None,
        }
    }

    /// A GET for nobody in particular, by the route of `upstream` if there is one. `path` is the
    /// one that the vendor gets.
    #[inline]
    pub fn of_path(origin: Origin, path: &str, upstream: Option<&Upstream>) -> Self {
        Self {
            method: Method::GET,
            path: Some(path::canonical(path)),
            other_paths: path::other_readings(path),
            upstream: upstream.map(|upstream| upstream.name.clone()),
            is_routed: upstream.is_some(),
            ..Self::tunnel(origin)
        }
    }

    /// Every reading of its path, the canonical one first.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.path.iter().chain(&self.other_paths).map(String::as_str)
    }
}

/// Who makes a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Identity {
    #[default]
    Unnamed,
    /// A name that the caller gave itself and that no registered caller has.
    Declared(Arc<str>),
    /// A registered caller, by its token or its network.
    Known(Name),
}

impl Identity {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Unnamed => None,
            Self::Declared(name) => Some(name),
            Self::Known(name) => Some(name),
        }
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.name().is_some_and(|name| names.iter().any(|listed| listed == name))
    }

    /// Its name in metrics and on pages.
    pub fn label(&self) -> &str {
        self.name().unwrap_or("anonymous")
    }
}
