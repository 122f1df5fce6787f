//! The other calls that a question may mean, since it can omit the method or have `{id}` in its
//! path.

use percent_encoding::percent_decode_str;

use super::Inquiry;
use crate::config::{Call, FlowRule, Key, Scope, Segment, path};

impl Inquiry<'_> {
    /// Returns a variant of the call that matches this rule, and the conditions for it. Returns
    /// `None` if the rule depends on nothing that the question leaves open.
    pub(super) fn variant_for(&self, rule: &FlowRule) -> Option<(Call, Vec<String>)> {
        let call = self.call;
        let selector = &rule.selector;
        let given = call.path.as_deref()?;
        match &selector.scope {
            Scope::Origin(origin) if *origin == call.origin => {}
            Scope::Subdomains(parent) if call.origin.host().ends_with(parent.host()) => {}
            _ => return None,
        }
        let mut path = String::new();
        let mut conditions = Vec::new();
        let mut wanted = selector.path.segments().iter();
        for segment in path::segments(given) {
            path.push('/');
            match (wanted.next(), placeholder(segment)) {
                (Some(Segment::Literal(text)), Some(name)) => {
                    conditions.push(format!("if {name} is {text}"));
                    path += text;
                }
                _ => path += segment,
            }
        }
        let method = selector.method.as_ref().filter(|it| !self.has_method && **it != call.method);
        conditions.extend(method.map(|method| format!("if it is a {method}")));
        let method = method.unwrap_or(&call.method).clone();
        let variant = || Call { method, path: Some(path), ..call.clone() };
        (!conditions.is_empty()).then(|| (variant(), conditions))
    }

    /// Whether the rule's key is a segment that the question only has a placeholder for.
    pub(super) fn hides_key_of(&self, rule: &FlowRule) -> bool {
        let Some(Key::Path(name)) = &rule.key else { return false };
        let place = rule.selector.path.position_of(name);
        let segment = place.and_then(|place| path::segments(self.call.path.as_deref()?).nth(place));
        segment.and_then(placeholder).is_some()
    }
}

fn placeholder(segment: &str) -> Option<String> {
    let text = percent_decode_str(segment).decode_utf8_lossy();
    (text.starts_with('{') && text.ends_with('}')).then(|| text.into_owned())
}
