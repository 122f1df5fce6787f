//! Finds caller lists that miss a caller whom their author meant to include.

use std::ops::Deref;

use super::{
    Fault, Lint, Report,
    Severity::{Error, Warning},
    key,
};
use crate::config::{Access, FlowRule, Key, Kind, Name, Policy, reading::Step};

impl Lint<'_> {
    pub(super) fn check_callers_of(&self, rule: &FlowRule, report: &mut Report) {
        self.check_caller_list("callers", &rule.callers, report);
        self.check_caller_list("except_callers", &rule.except_callers, report);
        let is_excepted = |caller| rule.except_callers.contains(caller);
        if !rule.callers.is_empty() && rule.callers.iter().all(is_excepted) {
            let message = "leaves out every caller in `callers`, so the rule applies to nobody";
            report.add(vec![key("except_callers")], "", Fault(Warning, message.into()));
        }
        match &rule.policy {
            Policy::Access(Access::Allow(names)) => self.check_caller_list("allow", names, report),
            Policy::Access(Access::Deny(names)) if names.is_empty() => {
                let message = "is empty, so the rule refuses nobody; name a caller";
                report.add(vec![key("deny")], "", Fault(Warning, message.into()));
            }
            Policy::Access(Access::Deny(names)) => self.check_caller_list("deny", names, report),
            _ => {}
        }
        let by_caller = rule.policy.budget().filter(|_| rule.key == Some(Key::Caller));
        for name in by_caller.iter().flat_map(|budget| budget.overrides.keys()) {
            if let Some(fault) = self.check_caller(name, false) {
                report.add(vec![key("overrides"), key(name)], name, fault);
            }
        }
    }

    pub(super) fn check_caller_list(
        &self,
        field: &str,
        names: &[impl Deref<Target = str>],
        report: &mut Report,
    ) {
        let needs_registration = field == "allow" || report.item.kind() != Kind::FlowRule;
        for (index, name) in names.iter().enumerate() {
            if let Some(fault) = self.check_caller(name, needs_registration) {
                report.add(vec![key(field), Step::Index(index)], name, fault);
            }
        }
    }

    fn check_caller(&self, name: &str, needs_registration: bool) -> Option<Fault> {
        if self.config.get(Kind::Caller, name).is_some() {
            return None;
        }
        if let Err(why) = name.parse::<Name>() {
            let parts: Vec<_> =
                name.split([',', ';']).map(str::trim).filter(|it| !it.is_empty()).collect();
            let fix = match parts.len() > 1 && parts.iter().all(|it| it.parse::<Name>().is_ok()) {
                true => format!("list each caller on its own: {}", parts.join(" and ")),
                false if name.contains('*') => "name each caller, since * is not expanded".into(),
                false if name.contains(' ') => "list each caller on its own, with no space".into(),
                false => why,
            };
            return Some(Fault(Error, format!("\"{name}\" is not a caller's name; {fix}")));
        }
        let similar = self.caller_like(name);
        if let Some(meant) = similar.filter(|similar| similar.eq_ignore_ascii_case(name)) {
            let why = format!("no caller is named {name}, and letter case counts");
            return Some(Fault(Error, format!("{why}; write {meant}")));
        }
        let effect = match needs_registration {
            true => "so no call can pass under that name",
            false => "so only calls that declare that name in Outweir-Caller count",
        };
        let fix = similar.map_or("register it".into(), |meant| format!("did you mean {meant}?"));
        self.knows_all_items()
            .then(|| Fault(Warning, format!("no caller is named {name}, {effect}; {fix}")))
    }
}
