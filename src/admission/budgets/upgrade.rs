//! Reads the pauses that release 0.1.0 stored.

use std::sync::Arc;

use crate::{
    config::{HeaderSource, Name, Pause, Vendor},
    routing::Rules,
};

impl Rules {
    /// Rewrites a pause of an earlier version as this one would store it. `secret` gives a value.
    pub fn upgrade_pause(&self, pause: &mut Pause, secret: impl Fn(&Name) -> Option<Arc<str>>) {
        if pause.version >= Pause::VERSION {
            return;
        }
        pause.version = Pause::VERSION;
        pause.name.clone_from(&pause.bucket);
        if pause.vendor == Vendor::Discord {
            pause.resources = pause.routes.iter().map(|it| self.fingerprints.of(it)).collect();
        }
        // A held key was fingerprinted by its value.
        let is_the_key = |source: &HeaderSource| match source {
            HeaderSource::Secret { secret: name, prefix } => secret(name).is_some_and(|it| {
                self.fingerprints.of([prefix, &*it].concat()) == pause.credential
            }),
            HeaderSource::Text(_) => false,
        };
        let on_origin =
            self.upstreams_by_origin.iter().filter(|(it, _)| it.as_str() == pause.origin);
        let mut upstreams = on_origin.flat_map(|(_, upstreams)| upstreams);
        if let Some(holder) = upstreams.find(|upstream| upstream.headers.values().any(is_the_key)) {
            pause.credential = self.fingerprints.of_held_credentials(holder);
        }
    }
}
