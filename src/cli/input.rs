//! A file named on the command line, where `-` is standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::Error;

/// As messages call it.
pub fn name(file: &Path) -> String {
    if file == Path::new("-") { "standard input".into() } else { file.display().to_string() }
}

pub fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) })
}

/// All of it, if it is no larger than `most_bytes`.
pub fn read(file: &Path, most_bytes: usize) -> Result<Vec<u8>, Error> {
    let name = name(file);
    let mut bytes = Vec::new();
    open(file)
        .and_then(|input| input.take(most_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() > most_bytes {
        return Err(format!("{name} is over the limit of {} MiB", most_bytes >> 20).into());
    }
    Ok(bytes)
}
