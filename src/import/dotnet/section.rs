//! Finding `connectionManagement` in a .NET configuration file.

use encoding_rs::{Encoding, UTF_8};
use quick_xml::{
    Reader,
    events::{BytesStart, Event},
};

use crate::import::{
    Broken, File,
    text::{Text, quoted},
};

const MAX_DEPTH: usize = 128;
const SECTION: &str = "connectionManagement";
const TRANSFORM: &str = "this is an XDT transform, such as Web.Release.config, which only lists \
    changes to another file; import the web.config or app.config that publishing makes of the two";

#[derive(Default)]
pub struct Section {
    /// The steps in file order, each with its line.
    pub steps: Vec<(usize, Step)>,
    /// The lines of sections that are not the application's own.
    pub elsewhere: Vec<usize>,
    pub is_aspnet: bool,
}

pub enum Step {
    Add { address: String, limit: Option<i32> },
    Remove { address: String },
    Clear,
}

/// An element's role in the import.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Configuration,
    SystemNet,
    Section,
    Other,
}

pub fn read(file: &File) -> Result<Section, Broken> {
    let text = Text::decode(file, declared_encoding(file)?)?;
    let mut reader = Reader::from_str(&text.content);
    reader.config_mut().expand_empty_elements = true;
    let mut section = Section::default();
    let mut open = Vec::new();
    let mut has_root = false;
    loop {
        let offset = reader.buffer_position() as usize;
        let broken = |cause: &str| text.broken(offset, cause);
        let event = reader.read_event().map_err(|error| {
            text.broken(reader.error_position() as usize, format!("not valid XML: {error}"))
        })?;
        match event {
            Event::DocType(_) => return Err(broken("a DTD is not read; remove the DOCTYPE")),
            Event::Start(_) if open.len() == MAX_DEPTH => {
                return Err(broken(&format!("elements nest deeper than {MAX_DEPTH}")));
            }
            Event::Start(_) if open.is_empty() && has_root => {
                return Err(broken("not valid XML: a second root element"));
            }
            Event::Start(element) if is_transform(&element) => return Err(broken(TRANSFORM)),
            Event::Start(element) => {
                let parent = open.last().map(|(place, _)| *place);
                let place = section.enter(parent, &element, text.line_at(offset));
                open.push((place.map_err(|cause| broken(&cause))?, offset));
                has_root = true;
            }
            Event::End(_) => drop(open.pop()),
            Event::Eof => {
                return match open.last() {
                    Some((_, start)) => {
                        Err(text.broken(*start, "not valid XML: this element is never closed"))
                    }
                    None if has_root => Ok(section),
                    None => Err(text.broken(0, "not XML; give an app.config or a web.config")),
                };
            }
            _ => {}
        }
    }
}

/// A file may bind XDT's namespace to any prefix, so only local names are compared.
fn is_transform(element: &BytesStart<'_>) -> bool {
    let mut attributes = element.attributes();
    attributes.with_checks(false).map_while(Result::ok).any(|attribute| {
        let (name, prefix) = attribute.key.decompose();
        prefix.is_some_and(|prefix| prefix.as_ref() != b"xmlns")
            && [&b"Transform"[..], b"Locator"]
                .iter()
                .any(|it| name.as_ref().eq_ignore_ascii_case(it))
    })
}

fn declared_encoding(file: &File) -> Result<&'static Encoding, Broken> {
    match Reader::from_reader(file.bytes.as_slice()).read_event() {
        Ok(Event::Decl(declaration)) if declaration.encoding().is_some() => {
            // A declaration that reads as ASCII is not in UTF-16, whatever it says.
            declaration.encoder().map(Encoding::output_encoding).ok_or_else(|| {
                Broken::at(&file.name, 1, "its encoding is unknown; save and declare it as UTF-8")
            })
        }
        _ => Ok(UTF_8),
    }
}

impl Section {
    fn enter(
        &mut self,
        parent: Option<Place>,
        element: &BytesStart<'_>,
        line: usize,
    ) -> Result<Place, String> {
        let name = String::from_utf8_lossy(element.name().into_inner());
        self.is_aspnet |= name == "system.web";
        let place = match (parent, &*name) {
            (None, "configuration") => Place::Configuration,
            (Some(Place::Configuration), "location") => {
                match Attributes::of(element)?.take("path").as_deref() {
                    None | Some("" | ".") => Place::Configuration,
                    Some(_) => Place::Other,
                }
            }
            (None | Some(Place::Configuration), "system.net") => Place::SystemNet,
            // The section is the root element in a file that `configSource` names.
            (None | Some(Place::SystemNet), SECTION) => {
                if let Some(source) = Attributes::of(element)?.take("configSource") {
                    return Err(format!("the entries are in {}; import that", quoted(&source)));
                }
                Place::Section
            }
            (None, _) => {
                return Err(format!("the root is {}, and must be configuration", quoted(&name)));
            }
            (Some(Place::Section), _) => {
                self.steps.push((line, read_step(&name, Attributes::of(element)?)?));
                Place::Other
            }
            _ => {
                self.elsewhere.extend(name.eq_ignore_ascii_case(SECTION).then_some(line));
                Place::Other
            }
        };
        Ok(place)
    }
}

fn read_step(name: &str, mut attributes: Attributes) -> Result<Step, String> {
    let mut address = || attributes.take("address").ok_or(format!("{name} needs an address"));
    let step = match name {
        "add" => {
            let address = address()?;
            let limit = attributes.take("maxconnection").map(|limit| {
                let wrong = |_| format!("maxconnection is {}, not a whole number", quoted(&limit));
                limit.trim().parse().map_err(wrong)
            });
            Step::Add { address, limit: limit.transpose()? }
        }
        "remove" => Step::Remove { address: address()? },
        "clear" => Step::Clear,
        _ => return Err(format!("{} is not add, remove or clear", quoted(name))),
    };
    // Any element may have `lock` attributes, which limit what child files can override.
    match attributes.0.iter().find(|(key, _)| !key.starts_with("lock")) {
        Some((key, _)) => Err(format!(
            "{name} has no attribute {}, so .NET refuses this file too; \
             add takes address and maxconnection, in lower case",
            quoted(key)
        )),
        None => Ok(step),
    }
}

struct Attributes(Vec<(String, String)>);

impl Attributes {
    /// The parser's search for repeated attributes is quadratic.
    const MOST: usize = 32;

    fn of(element: &BytesStart<'_>) -> Result<Self, String> {
        let read = element.attributes().take(Self::MOST).map(|attribute| {
            let attribute = attribute?;
            let value = attribute.decode_and_unescape_value(element.decoder())?;
            Ok((String::from_utf8_lossy(attribute.key.as_ref()).into(), value.into()))
        });
        let read: quick_xml::Result<_> = read.collect();
        read.map(Self).map_err(|error| format!("not valid XML: {error}"))
    }

    fn take(&mut self, key: &str) -> Option<String> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }
}
