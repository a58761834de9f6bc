//! Reading PEM files.

use std::path::Path;
use std::{fs, io};

/// The file's text, less the byte-order mark and blank lines that editors add and parsers refuse.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect())
}
