//! .NET Framework's `connectionManagement` as connection rules.

mod section;

use std::collections::HashMap;

use section::Step;
use serde_json::json;

use super::{
    Broken, File, Imported, Options,
    draft::Draft,
    foreign::Format,
    names::{self, Names},
    text::quoted,
};
use crate::config::{ConnectionRule, Kind, Origin, Scope, Selector};

/// The suffix of each rule's name.
const ROLE: &str = "sockets";

struct Entry {
    position: usize,
    line: usize,
    limit: Option<i32>,
}

impl Entry {
    /// .NET's documentation promises 2, and its code gives 1.
    fn limit(&self) -> i32 {
        self.limit.unwrap_or(1)
    }
}

pub fn dotnet(file: &File, options: Options) -> Result<Imported, Broken> {
    let section = section::read(file).map_err(|broken| {
        let format = Format::of(file);
        format.and_then(|it| it.refusal_as_dotnet(file, options.interface)).unwrap_or(broken)
    })?;
    let mut draft = Draft::default();
    let mut names = Names::default();
    for line in section.elsewhere {
        let why = "this is not the application's own section, which is \
                   configuration/system.net/connectionManagement; move its entries there";
        draft.leave_out(&format!("{}:{line}", file.name), why);
    }
    let entries = final_entries(&file.name, section.steps)?;
    if entries.is_empty() {
        draft.note(&file.name, "it leaves no connectionManagement entries to import");
    }
    for (address, entry) in entries {
        let about = format!("{}:{}: {}", file.name, entry.line, quoted(&address));
        let topic = match topic(&address) {
            Ok(_) if entry.limit() < 1 => Err("its limit is below 1; to refuse all calls, write \
                                               a flow rule with a limit of 0"
                .into()),
            topic => topic,
        };
        let name = match topic {
            Ok(topic) => names.claim(&topic, ROLE),
            Err(why) => {
                draft.leave_out(&about, why);
                continue;
            }
        };
        if entry.limit.is_none() {
            draft.note(&about, "it has no maxconnection, which .NET reads as 1");
        }
        if address == "*" && section.is_aspnet {
            let text = "ASP.NET lifts this limit unless processModel autoConfig is off, so it \
                        may never have been in force; it is now";
            draft.note(&about, text);
        }
        let cap =
            (i64::from(entry.limit()) * i64::from(options.instances.get())).min(i32::MAX.into());
        let rule = json!({"name": name, "match": address, "max_connections": cap});
        draft.add(&about, Kind::ConnectionRule, rule);
    }
    note_differences(&mut draft, options);
    draft.finish(options.interface)
}

/// Whether an import would give this name to a rule with this match.
pub fn could_have_named(rule: &ConnectionRule) -> bool {
    topic(&rule.selector.to_string()).is_ok_and(|it| names::could_be(&rule.name, &it, ROLE))
}

/// The entries that remain after applying each `add`, `remove` and `clear`.
fn final_entries(file: &str, steps: Vec<(usize, Step)>) -> Result<Vec<(String, Entry)>, Broken> {
    let mut table: HashMap<String, Entry> = HashMap::new();
    for (position, (line, step)) in steps.into_iter().enumerate() {
        match step {
            Step::Add { address, limit } => {
                let entry = Entry { position, line, limit };
                match table.get(&address) {
                    Some(first) if first.limit() != entry.limit() => {
                        let cause = format!(
                            "{} has another limit on line {}, so .NET refuses this file too; \
                             keep one, or put a remove between them",
                            quoted(&address),
                            first.line
                        );
                        return Err(Broken::at(file, line, cause));
                    }
                    Some(_) => {}
                    None => drop(table.insert(address, entry)),
                }
            }
            Step::Remove { address } => drop(table.remove(&address)),
            Step::Clear => table = HashMap::new(),
        }
    }
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(_, entry)| entry.position);
    Ok(entries)
}

/// Returns the stem of the rule's name, or why .NET never used the entry. .NET compares the address
/// as written with the call's normalised origin.
fn topic(address: &str) -> Result<String, String> {
    let written = address.trim();
    let has_scheme = written.contains("://") || written == "*";
    let url = if has_scheme { written.to_owned() } else { format!("https://{written}") };
    let meant = url.split(['?', '#']).next().and_then(|url| url.parse::<Selector>().ok());
    let advice = match meant.as_ref().map(|meant| (&meant.scope, meant)) {
        Some((Scope::Everything, _)) if address == "*" => return Ok("any-origin".into()),
        Some((Scope::Origin(origin), _)) if origin.as_str() == address => {
            return Ok(names::of_origin(origin));
        }
        Some((Scope::Everything, _)) => "write *".into(),
        Some((Scope::Origin(origin), _)) if !has_scheme => {
            let plain = format!("http://{written}").parse().ok();
            let plain = plain.and_then(|url| Origin::of_url(&url).ok());
            let or = plain.map(|plain| format!(" or {plain}")).unwrap_or_default();
            format!("it has no scheme; write {origin}{or}")
        }
        Some((Scope::Origin(origin), meant)) if meant.has_path() => format!(
            "it has a path; write {origin}, or a connection rule with match = \"{origin}{}\"",
            meant.path
        ),
        Some((Scope::Origin(origin), _)) => format!("write {origin}, exactly so"),
        Some((Scope::Subdomains(parent), _)) => format!(
            "only a lone * is a wildcard there; write a connection rule with match = \"{}://*.{}\"",
            parent.scheme().as_str(),
            parent.authority()
        ),
        _ => "write * or an origin, such as https://api.example.com".into(),
    };
    Err(format!(".NET never matched it: {advice}"))
}

fn note_differences(draft: &mut Draft, options: Options) {
    draft.note_once(
        "no rule is added for .NET's built-in default of 2 connections (10 under ASP.NET): an \
         origin that no rule matches has no cap",
    );
    draft.note_once(
        "no rule is added for .NET's exemption of loopback: a rule for * caps it like any other origin",
    );
    draft.note_once(format!(
        "under a new rule, a call at the cap waits {} for a socket and then gets 503; edit the \
         rule to let it wait longer",
        ConnectionRule::DEFAULT_WAIT
    ));
    if let Some(hint) = options.instances_hint() {
        draft.note_once(hint);
    }
    if options.shadow {
        draft.note_once("only flow rules can be shadows, so these connection rules are enforced");
    }
}
