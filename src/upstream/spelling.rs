//! Hyper keeps the case of the names that it has read, but cannot be told that of any other.

use crate::socket::Rewrite;

/// A rewrite for a request's head, which spells these header names as they are given.
pub fn respell(names: &[&str]) -> Rewrite {
    let names = names.join(" ");
    Box::new(move |head| {
        let mut head = head.to_vec();
        let lines = head.split_mut(|byte| *byte == b'\n').skip(1);
        for line in lines.take_while(|line| *line != b"\r") {
            let Some(written) = line.split_mut(|byte| *byte == b':').next() else { continue };
            let mut names = names.as_bytes().split(|byte| *byte == b' ');
            if let Some(name) = names.find(|name| name.eq_ignore_ascii_case(written)) {
                written.copy_from_slice(name);
            }
        }
        Some(head)
    })
}
