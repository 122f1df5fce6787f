//! A file named on the command line, where `-` is standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::Error;
use crate::config::reading::Source;

/// As messages call it.
pub fn name(file: &Path) -> String {
    if file == Path::new("-") { "standard input".into() } else { file.display().to_string() }
}

pub fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) })
}

/// All of it, if it is no larger than a document may be.
pub fn read(file: &Path) -> Result<Vec<u8>, Error> {
    let (name, mut bytes) = (name(file), Vec::new());
    open(file)
        .and_then(|input| input.take(Source::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() > Source::MAX_BYTES {
        return Err(format!("{name} is over the limit of {} MiB", Source::MAX_BYTES >> 20).into());
    }
    Ok(bytes)
}
