//! The form of each kind.

use super::{Field, Form, Input::*, Offer};
use crate::{admin::collection::Collection, config::Kind};

pub fn of(collection: Collection) -> &'static Form {
    match collection {
        Collection::Config(Kind::Upstream) => &super::upstream::FORM,
        Collection::Config(Kind::ConnectionRule) => &CONNECTION_RULE,
        Collection::Config(Kind::FlowRule) => &super::flow_rule::FORM,
        Collection::Config(Kind::Allocator) => &ALLOCATOR,
        Collection::Config(Kind::Caller) => &CALLER,
        Collection::Tokens => &TOKEN,
    }
}

pub const fn name(example: &'static str) -> Field {
    Field::new("name", "Name", Text, example, "Letters, digits, dots, dashes and underscores.")
}

const CONNECTION_RULE: Form = Form {
    purpose: "A connection rule caps the sockets to an origin, for all callers together. Without one there is no cap.",
    on_delete: "Its origins fall back to the next most specific rule, or to no cap.",
    fields: &[
        name("payments-sockets"),
        Field::new(
            "match",
            "Match",
            Text,
            "https://api.example.com",
            "An origin, https://*.example.com, or *. With a path, it caps the sockets that those calls hold at once.",
        ).offering(Offer::Origins),
        Field::new(
            "max_connections",
            "Most sockets",
            Number,
            "",
            "Dialling, idle and closing sockets count too.",
        ),
        Field::new(
            "max_wait",
            "Longest wait",
            Text,
            "5s",
            "A call that gets no socket in this time is refused with 503.",
        ),
        Field::new(
            "max_queue",
            "Most waiting calls",
            Number,
            "1000",
            "Calls past this are refused at once.",
        )
        .advanced(),
        Field::new(
            "connect_timeout",
            "Connect timeout",
            Text,
            "5s",
            "For DNS, TCP and TLS together.",
        )
        .advanced(),
        Field::new("idle_timeout", "Idle timeout", Text, "50s", "Keep it under the vendor's own.")
            .advanced(),
        Field::new(
            "max_lifetime",
            "Lifetime",
            Text,
            "5m",
            "An older socket is not reused, so traffic follows DNS within this time.",
        )
        .advanced(),
    ],
};

const ALLOCATOR: Form = Form {
    purpose: "An allocator issues numbers that never repeat, from blocks that it reserves on disk first. Draw one with POST /_/ids/NAME on the gateway, or have an upstream stamp it on each call.",
    on_delete: "Draws get 404. A new allocator of the same name goes on from where this one stopped.",
    fields: &[
        name("orders"),
        Field::new("width", "Width", Number, "", "Pads the text with zeros to this many digits."),
        Field::new("prefix", "Prefix", Text, "", "Goes before the digits, as in INV-."),
        Field::new("start", "Start", Number, "1", "The first number. Raising it skips ahead; lowering it changes nothing."),
        Field::new("max", "Greatest number", Number, "", "Left empty, it follows the width."),
        Field::new("cycle", "Start again after the greatest number", Flag, "", "Otherwise draws get 409 from then on."),
        Field::new("reset.at", "Start again each day at", Text, "", "A time such as 00:00. Leave it and the zone empty for no daily reset.").advanced(),
        Field::new("reset.zone", "In the time zone", Text, "", "Such as Europe/London; UTC by default.").advanced(),
        Field::new("min", "Least number", Number, "1", "Where a cycle or a day begins.").advanced(),
        Field::new("strategy", "Strategy", Choice(&[("linear", "Linear: blocks follow one another"), ("hilo", "Hi/lo: blocks begin at multiples of the block size")]), "", "It can be changed at any time.").advanced(),
        Field::new("block_size", "Block size", Number, "1000", "The fewest numbers that one commit reserves. Blocks grow under load, and a crash skips up to two.").advanced(),
        Field::new("callers", "Who may draw", Words, "", "Registered callers, one on each line. Empty for everyone.").offering(Offer::Callers).advanced(),
    ],
};

const CALLER: Form = Form {
    purpose: "A caller is one of your services, known by a token or by its network.",
    on_delete: "Calls from its networks become those of an unknown caller.",
    fields: &[
        name("checkout"),
        Field::new(
            "networks",
            "Networks",
            Words,
            "10.1.0.0/16",
            "One on each line. Calls from these addresses need no token.",
        ),
        Field::new(
            "priority",
            "Priority",
            Number,
            "0",
            "Where calls wait, a higher one goes first. Equal callers take turns.",
        ),
    ],
};

const TOKEN: Form = Form {
    purpose: "A token opens the console and the API with a role, or the gateway as a caller, who uses it as the API key.",
    on_delete: "It stops working at once, and so do the logins made with it.",
    fields: &[
        name("deploy"),
        Field::new(
            "role",
            "Role",
            Choice(&[
                ("", "None: it is a caller's token"),
                ("viewer", "Viewer: reads everything but tokens"),
                ("operator", "Operator: also changes flow rules"),
                ("admin", "Admin: changes everything"),
            ]),
            "",
            "",
        ),
        Field::new("caller", "Caller", Text, "", "The name of a caller, if it has no role.")
            .offering(Offer::Callers),
        Field::new(
            "expires_at",
            "Expires",
            Expiry,
            "",
            "In a time such as 90d, or at one such as 2030-01-31T18:00Z. An alert comes a week ahead. Empty for never.",
        ),
    ],
};
