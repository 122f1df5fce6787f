//! Reads the figures out of a traffic page or the Calls page.

use crate::support::*;

/// Calls, sent, refused, failed, and 4xx or 5xx.
pub type Figures = [u64; 5];

pub struct Page {
    pub url: String,
    pub html: String,
}

pub struct Row {
    pub label: String,
    /// The sum of the rows that are not shown has none.
    pub url: Option<String>,
    pub figures: Figures,
}

impl Page {
    pub async fn open(server: &Api, url: &str) -> Self {
        let reply = server.page(Method::GET, url).bearer_auth(TOKEN).reply().await;
        Self { url: url.into(), html: reply.is(200).text }
    }

    pub fn tile(&self, name: &str) -> u64 {
        number_after(&self.html, &format!("data-figure=\"{name}\""))
    }

    pub fn tiles(&self) -> Figures {
        ["calls", "sent", "refused", "failed", "errors"].map(|name| self.tile(name))
    }

    /// The chart of calls by outcome.
    pub fn chart(&self) -> Value {
        serde_json::from_str(&unescape(between(&self.html, "data-chart=\"", "\"").unwrap()))
            .unwrap()
    }

    /// `None` if the page has no such table.
    pub fn table(&self, id: &str) -> Option<Vec<Row>> {
        let section = between(&self.html, &format!("<section id=\"{id}\""), "</section>")?;
        let row = |html: &str| Row {
            label: unescape(between(html, "data-row=\"", "\"").unwrap()),
            url: between(between(html, "<th ", "</th>").unwrap(), "href=\"", "\"").map(unescape),
            figures: ["Calls", "Sent", "Refused", "Failed", "4xx, 5xx"]
                .map(|column| number_after(html, &format!("data-label=\"{column}\""))),
        };
        Some(section.split("<tr ").skip(1).map(row).collect())
    }

    /// The key and the markup of each call that it lists.
    pub fn calls(&self) -> Vec<(&str, &str)> {
        let section = between(&self.html, "<section id=\"calls\"", "</section>").unwrap();
        section.split("<tr data-key=\"").skip(1).map(|row| row.split_once('"').unwrap()).collect()
    }

    /// What it says of how many calls its list is about.
    pub fn cut(&self) -> String {
        unescape(between(&self.html, "<p id=\"cut\" class=\"help\">", "</p>").unwrap_or_default())
    }

    /// How many calls its list says that the figures count, and how many it says can be listed.
    pub fn listed(&self) -> (u64, u64) {
        let cut = self.cut().replace(',', "");
        let number_before =
            |words| Some(cut.split_once(words)?.0.rsplit(' ').next()?.parse::<u64>());
        let counted = number_before(" call").map_or(0, Result::unwrap);
        match number_before(" more can be listed") {
            Some(more) => (counted, counted + more.unwrap()),
            None if cut.contains("None can be listed") => (counted, 0),
            None => (counted, number_before(" can be listed").map_or(counted, Result::unwrap)),
        }
    }

    /// Where the first link with this attribute before its `href` leads.
    pub fn link(&self, attribute: &str) -> Option<String> {
        let (_, rest) = self.html.split_once(attribute)?;
        between(rest, "href=\"", "\"").map(unescape)
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn number_after(html: &str, attribute: &str) -> u64 {
    between(html.split_once(attribute).unwrap().1, ">", "<")
        .unwrap()
        .replace(',', "")
        .parse()
        .unwrap()
}

fn unescape(html: &str) -> String {
    let entities =
        [("&#34;", "\""), ("&#39;", "'"), ("&#60;", "<"), ("&#62;", ">"), ("&#38;", "&")];
    entities.into_iter().fold(html.to_owned(), |text, (entity, sign)| text.replace(entity, sign))
}
