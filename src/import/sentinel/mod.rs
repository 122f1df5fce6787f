//! The rules of Sentinel for Java and for Go, as flow rules.

mod authority;
mod degrade;
mod flow;
mod go;
mod kinds;
mod lenient;
mod output;
mod param;
mod resource;
mod roles;
mod rule;
mod saved;
mod shapes;

use std::collections::{BTreeSet, HashMap, HashSet};

use kinds::Kind;
use output::Output;
use resource::Resource;
pub use roles::could_have_named;
use rule::Rule;
use saved::{Saved, Skip, left_out, require};
use shapes::Found;

use super::{Broken, File, Imported, Options, foreign::Format, text::quoted};

const SYSTEM: &str = "it guards a process's own load and inbound calls, which Outweir does not see; \
    keep it in Sentinel, or cap all outbound calls with a rule whose match is \"*\"";
const GATEWAY: &str = "it guards a gateway's inbound routes; keep it in Sentinel, or write a rate \
    rule on the URL that the route calls";
const REGEX: &str = "selectors have no regular expressions; write a rule whose match has {name} for \
    a segment, as in GET:https://api.example.com/items/{id}, with the key path:id for a budget \
    for each";

pub fn sentinel(files: &[File], options: Options) -> Result<Imported, Broken> {
    let mut output = Output::new(options);
    let mut rules = Vec::new();
    for file in files {
        let found = shapes::rules_in(file).map_err(|broken| {
            let format = Format::of(file);
            format.and_then(|it| it.refusal_as_sentinel(file, options.interface)).unwrap_or(broken)
        })?;
        if found.is_empty() {
            output.draft.note(&file.name, "it holds no rules");
        }
        rules.extend(found);
    }
    let mut context = Context::of(&rules, options)?;
    for found in &rules {
        let about = describe(found)?;
        match context.convert(found).and_then(|(resource, rule)| output.add(&about, resource, rule))
        {
            Ok(()) => {}
            Err(Skip::LeftOut(why)) => output.draft.leave_out(&about, why),
            Err(Skip::Broken(broken)) => return Err(broken),
        }
    }
    if rules.iter().filter_map(|found| found.app.as_ref()).collect::<HashSet<_>>().len() > 1 {
        output.draft.note_once(
            "the rules are those of several applications, and each now applies to them all; \
             add callers to a rule to keep it to one",
        );
    }
    output.finish()
}

fn describe(Found { kind, number, rule, .. }: &Found) -> Result<String, Broken> {
    let resource = rule.text("resource")?.map(|name| format!(" on {}", quoted(&name)));
    Ok(format!(
        "{}:{}: {} rule {number}{}",
        rule.file,
        rule.line,
        kind.word(),
        resource.unwrap_or_default()
    ))
}

/// The context that a rule needs from the other rules of its resource.
struct Context {
    options: Options,
    named_origins: HashMap<String, BTreeSet<String>>,
    has_authority: HashSet<String>,
    /// What the first keyed rule of each resource reads.
    arguments: HashMap<String, String>,
}

impl Context {
    fn of(rules: &[Found], options: Options) -> Result<Self, Broken> {
        let mut named_origins: HashMap<_, BTreeSet<_>> = HashMap::new();
        for Found { rule, .. } in rules.iter().filter(|found| found.kind == Kind::Flow) {
            if let (Some(resource), Ok(flow)) = (rule.text("resource")?, flow::Flow::read(rule)) {
                named_origins.entry(resource).or_default().insert(flow.origin);
            }
        }
        Ok(Self {
            options,
            named_origins,
            has_authority: HashSet::new(),
            arguments: HashMap::new(),
        })
    }

    fn convert(&mut self, found: &Found) -> Result<(Resource, Rule), Skip> {
        let saved = &found.rule;
        let options = self.options;
        let name = saved.text("resource")?.unwrap_or_default();
        let unknown: Vec<_> = saved.names().filter(|it| !found.kind.knows(it)).take(10).collect();
        let mut rule = match found.kind {
            Kind::System => return left_out(SYSTEM),
            Kind::Gateway => return left_out(GATEWAY),
            _ if name.is_empty() => {
                return left_out("it has no resource, so Sentinel does not load it either");
            }
            _ if saved.flag("regex")? => return left_out(REGEX),
            _ if let Some(why) = unread_limit(found, &unknown) => return left_out(why),
            Kind::Flow => {
                let named = self.named_origins.entry(name.clone()).or_default();
                flow::convert(saved, named, options)?
            }
            Kind::Degrade => degrade::convert(saved, &Resource::read(&name)?, options)?,
            Kind::Param => param::convert(saved, options)?,
            Kind::Authority => self.authority(&name, saved)?,
            Kind::GoFlow => go::flow::convert(saved, options)?,
            Kind::GoIsolation => go::isolation::convert(saved, options)?,
            Kind::GoBreaker => go::breaker::convert(saved, &Resource::read(&name)?, options)?,
            Kind::GoHotspot => go::hotspot::convert(saved, options)?,
        };
        if matches!(found.kind, Kind::Param | Kind::GoHotspot) {
            let argument = param::argument(saved)?;
            if *self.arguments.entry(name.clone()).or_insert_with(|| argument.clone()) != argument {
                rule.note("an earlier rule reads another argument from that header; give this one's key a header of its own");
            }
        }
        if found.is_guessed {
            rule.note("it is read as a flow rule of Sentinel Go, in calls a second; if it is an isolation rule, add \"metricType\": 0 and import again");
        }
        for field in unknown {
            rule.note(format!("the field {} is ignored, as Sentinel ignores it", quoted(field)));
        }
        Ok((Resource::read(&name)?, rule))
    }

    fn authority(&mut self, resource: &str, saved: &Saved) -> Result<Rule, Skip> {
        let is_first = !saved.has_any(&["limitApp"]) || self.has_authority.insert(resource.into());
        require(
            is_first,
            "only a resource's first authority rule counts; put these names in that one",
        )?;
        authority::convert(saved)
    }
}

/// Sentinel reads a missing limit as 0, which refuses every call. If the rule has an unknown field,
/// the limit is more likely in that field, misspelt or in another product's format.
fn unread_limit(Found { kind, rule, .. }: &Found, unknown: &[&str]) -> Option<String> {
    let field = if kind.is_go() { "threshold" } else { "count" };
    if *kind == Kind::Authority || rule.has_any(&[field]) {
        return None;
    }
    if kind.is_go() && rule.has_any(&["count"]) {
        return Some(
            "it has a count, as in Sentinel Go before 1.0, whose other fields had other meanings; \
             write it with a threshold, as 1.0 does"
                .into(),
        );
    }
    let other = quoted(unknown.first()?);
    Some(format!(
        "it has no {field}, and Sentinel has no field {other}; give its limit as {field}, which \
         may be 0 to refuse every call"
    ))
}
