//! A flow rule in the making, and the arithmetic that several kinds share.

use serde_json::{Map, Value};

use super::{
    resource::Resource,
    saved::{Saved, Skip, require},
};
use crate::{config::ConfigDuration, import::Options};

#[derive(Default)]
pub struct Rule {
    /// The end of its name.
    pub role: String,
    pub fields: Map<String, Value>,
    /// The resource whose calls spend its budget, if not its own.
    pub counted: Option<Resource>,
    /// Callers that must be registered for it to work.
    pub callers: Vec<String>,
    pub notes: Vec<String>,
    /// What holds for every rule like it.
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
        // One that is too long stays as it is, for validation to report.
        self.set(field, text.parse::<ConfigDuration>().map_or(text, |span| span.to_string()));
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    pub fn note_once(&mut self, text: impl Into<String>) {
        self.general.push(text.into());
    }

    /// Sentinel admits while one more call fits under the count.
    pub fn rounded_down(&mut self, count: f64) -> u64 {
        if count.fract() != 0.0 {
            self.note(format!("a count of {count} acts as {}, in Sentinel too", count.floor()));
        }
        count as u64
    }

    /// Its `count`, or in Go its `threshold`.
    pub fn amount(&mut self, saved: &Saved, field: &str) -> Result<f64, Skip> {
        let amount = saved.number(field)?;
        require(amount.is_none_or(|it| it >= 0.0), &format!("{field} must be 0 or more"))?;
        if amount.is_none() {
            self.note(format!("it has no {field}, which Sentinel reads as 0"));
        }
        Ok(amount.unwrap_or(0.0))
    }

    /// What its limits are multiplied by.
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

    /// For the kinds in which Sentinel pays `limitApp` no heed.
    pub fn ignore_limit_app(&mut self, saved: &Saved) -> Result<(), Skip> {
        if saved.text("limitApp")?.is_some_and(|origin| origin != "default") {
            self.note(
                "Sentinel ignores limitApp here, so it applies to all; callers would narrow it",
            );
        }
        Ok(())
    }
}
