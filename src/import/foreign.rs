//! Detects the format of a file that an importer could not read, to advise the user.

use encoding_rs::UTF_8;

use super::{Broken, File, Interface};

/// How much of a file is looked at.
const SAMPLE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Empty,
    Archive,
    Json,
    /// Nacos's API returns an item's text as a string in `content`.
    NacosItem,
    Xml,
    DotnetXml,
    Html,
    Markdown,
    Sql,
    Yaml,
    Properties,
    Toml,
    Csv,
    Outweir,
}

impl Format {
    /// Guesses the format. The guess is only used to word an error.
    pub fn of(file: &File) -> Option<Self> {
        if file.bytes.starts_with(b"PK\x03\x04") || file.bytes.starts_with(b"\x1f\x8b") {
            return Some(Self::Archive);
        }
        let (text, ..) = UTF_8.decode(file.bytes.get(..SAMPLE).unwrap_or(&file.bytes));
        let text = text.trim().to_ascii_lowercase();
        let is_comment =
            |line: &str| ["#", "//", "/*", "*", "-- "].iter().any(|c| line.starts_with(c));
        let mut lines = text.lines().map(str::trim).filter(|l| !l.is_empty() && !is_comment(l));
        let Some(first) = lines.find(|line| *line != "--") else {
            return Some(Self::Empty);
        };
        let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
        let format = match first.chars().next() {
            Some('`') => Self::Markdown,
            Some('<') if has(&["<!doctype html", "<html"]) => Self::Html,
            Some('<') if has(&["<system.net", "<system.web", "<connectionmanagement"]) => {
                Self::DotnetXml
            }
            Some('<') => Self::Xml,
            _ if has(&["[[flow_rules]]", "[[connection_rules]]", "[[upstreams]]"]) => Self::Outweir,
            _ if is_toml_header(first) && has(&["="]) => Self::Toml,
            Some('[' | '{') if has(&["\"dataid\""]) && has(&["\"content\""]) => Self::NacosItem,
            Some('[' | '{') if has(&["\"match\""]) && has(&["_rules\""]) => Self::Outweir,
            Some('[' | '{') => Self::Json,
            _ if has(&["insert into", "replace into", "create table", "config_info"]) => Self::Sql,
            _ => return Self::of_line(first),
        };
        Some(format)
    }

    fn of_line(line: &str) -> Option<Self> {
        let after_key = line.trim_start_matches(is_key_character).trim_start();
        if line.starts_with("---") || line.starts_with("- ") || line == "-" {
            Some(Self::Yaml)
        } else if after_key == line {
            None
        } else if after_key == ":" || after_key.starts_with(": ") {
            Some(Self::Yaml)
        } else if after_key.starts_with('=') {
            Some(Self::Properties)
        } else {
            line.contains([',', ';', '\t'])
                .then_some(Self::Csv)
                .filter(|_| line.contains("resource"))
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Empty => "an empty file",
            Self::Archive => "a compressed archive",
            Self::Json => "JSON",
            Self::NacosItem => "a reply of Nacos's API",
            Self::Xml => "XML",
            Self::DotnetXml => "a .NET configuration in XML",
            Self::Html => "an HTML page",
            Self::Markdown => "Markdown",
            Self::Sql => "an SQL dump",
            Self::Yaml => "YAML",
            Self::Properties => "a properties file",
            Self::Toml => "TOML",
            Self::Csv => "CSV",
            Self::Outweir => "Outweir's own document",
        }
    }

    /// The error for a Sentinel import, or `None` if the JSON parser's error is more useful.
    pub fn refusal_as_sentinel(self, file: &File, interface: Interface) -> Option<Broken> {
        let advice = match (self, interface) {
            (Self::Json, _) => return None,
            (Self::Empty, _) => "give the file that holds the list of rules",
            (Self::Archive, _) => {
                "unpack it, and import the files in it that hold Sentinel's rules, one for each data ID"
            }
            (Self::NacosItem, _) => {
                "import the text of its content field, which is the list of rules"
            }
            (Self::DotnetXml, Interface::Command) => "import it with outweir import dotnet",
            (Self::DotnetXml, Interface::Console) => "choose .NET under From",
            (Self::Html, _) => "it may be a login page; log in, and save the rules' JSON again",
            (Self::Markdown, _) => "remove the ``` lines around the rules",
            (Self::Sql, _) => {
                "Nacos keeps each list of rules in the content column of config_info; save that \
                 text as a file, or export the items from Nacos's console and unpack them"
            }
            (Self::Yaml | Self::Properties, _) => {
                "if it names a data source, import the JSON that the source holds; if it holds the \
                 rules themselves, write them as a JSON list with the same fields"
            }
            (Self::Xml | Self::Toml | Self::Csv, _) => {
                "write the rules as a JSON list with the same fields, or save what a running \
                 application answers at /getRules?type=flow on its Sentinel port"
            }
            (Self::Outweir, _) => "it needs no import; give it to outweir apply",
        };
        let expected = match self {
            Self::NacosItem | Self::Outweir => "a list of Sentinel rules",
            _ => "JSON",
        };
        Some(Broken::at(&file.name, 1, format!("not {expected} but {}; {advice}", self.name())))
    }

    /// The error for a .NET import, or `None` if the XML parser's error is more useful.
    pub fn refusal_as_dotnet(self, file: &File, interface: Interface) -> Option<Broken> {
        let advice = match (self, interface) {
            (Self::Xml | Self::DotnetXml, _) => return None,
            (Self::Json | Self::NacosItem, Interface::Command) => {
                "import Sentinel's rules with outweir import sentinel. An appsettings.json has no \
                 connectionManagement; write a connection rule for each MaxConnectionsPerServer"
            }
            (Self::Json | Self::NacosItem, Interface::Console) => {
                "for Sentinel's rules, choose Sentinel under From. An appsettings.json has no \
                 connectionManagement; write a connection rule for each MaxConnectionsPerServer"
            }
            (Self::Archive, _) => "unpack it, and give the app.config or web.config in it",
            (Self::Outweir, _) => "it needs no import; give it to outweir apply",
            _ => "give an app.config or a web.config",
        };
        Some(Broken::at(&file.name, 1, format!("not XML but {}; {advice}", self.name())))
    }
}

fn is_key_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '.' | '_' | '-' | '[' | ']')
}

fn is_toml_header(line: &str) -> bool {
    let name = line.trim_matches(['[', ']']);
    line.starts_with('[')
        && line.ends_with(']')
        && name.starts_with(char::is_alphabetic)
        && name.chars().all(is_key_character)
}
