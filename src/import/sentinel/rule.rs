//! A builder for flow rules, and the arithmetic that several kinds share.

use serde_json::{Map, Value};

use super::{
    resource::Resource,
    saved::{Saved, Skip, require},
};
use crate::{config::ConfigDuration, import::Options};

#[derive(Default)]
pub struct Rule {
    /// The suffix of the rule's name.
    pub role: String,
    pub fields: Map<String, Value>,
    /// The resource whose calls count against the rule's budget, if not its own.
    pub counted: Option<Resource>,
    /// The callers that must be registered for the rule to work.
    pub callers: Vec<String>,
    pub notes: Vec<String>,
    /// The notes that apply to every rule like this one.
    pub general: Vec<String>,
}

impl Rule {
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.fields.insert(field.into(), value.into());
    }

    pub fn set_type(&mut self, name: &str) {
        self.role = name.into();
        self.set("type", name);
    }

    pub fn set_span(&mut self, field: &str, ms: u64) {
        let text = format!("{ms}ms");
        // A duration that is too long is kept as it is, so that validation reports it.
        self.set(field, text.parse::<ConfigDuration>().map_or(text, |span| span.to_string()));
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    pub fn note_once(&mut self, text: impl Into<String>) {
        self.general.push(text.into());
    }

    /// Sentinel admits a call only if it fits within the count, so a fraction is rounded down.
    pub fn rounded_down(&mut self, count: f64) -> u64 {
        if count.fract() != 0.0 {
            self.note(format!("a count of {count} acts as {}, in Sentinel too", count.floor()));
        }
        count as u64
    }

    /// Reads the rule's `count`, or in Go its `threshold`.
    pub fn amount(&mut self, saved: &Saved, field: &str) -> Result<f64, Skip> {
        let amount = saved.number(field)?;
        require(amount.is_none_or(|it| it >= 0.0), &format!("{field} must be 0 or more"))?;
        if amount.is_none() {
            self.note(format!("it has no {field}, which Sentinel reads as 0"));
        }
        Ok(amount.unwrap_or(0.0))
    }

    /// The factor by which the rule's limits are multiplied.
    pub fn scale(&mut self, saved: &Saved, options: Options) -> Result<u64, Skip> {
        let instances = options.instances.get().into();
        let label = options.instances_label();
        if !saved.flag("clusterMode")? {
            return Ok(instances);
        }
        let (threshold, id) = match saved.object("clusterConfig")? {
            Some(cluster) => (cluster.whole("thresholdType")?, cluster.whole("flowId")?),
            None => (None, None),
        };
        if id.is_none_or(|id| id <= 0) {
            self.note("it is a cluster rule with no flowId, so Sentinel may never have loaded it");
        }
        if threshold == Some(1) {
            self.note(format!(
                "its count is for the whole cluster, so {label} does not multiply it"
            ));
            return Ok(1);
        }
        self.note(format!(
            "its count is for each member of the cluster; give their number as {label}"
        ));
        Ok(instances)
    }

    /// Handles `limitApp` for the kinds in which Sentinel ignores it.
    pub fn ignore_limit_app(&mut self, saved: &Saved) -> Result<(), Skip> {
        if saved.text("limitApp")?.is_some_and(|origin| origin != "default") {
            self.note(
                "Sentinel ignores limitApp here, so it applies to all; callers would narrow it",
            );
        }
        Ok(())
    }
}
