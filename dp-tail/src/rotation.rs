//! The names that rotation gives to files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether `other` is named like a rotation of `original`: for app.log, anything that adds to
/// that name, or app-20270101.log, app.1.log and the like.
pub(crate) fn is_rotation_of(original: &Path, other: &Path) -> bool {
    let (name, other) = (bytes(original.file_name()), bytes(other.file_name()));
    if let Some(added) = other.strip_prefix(name) {
        return added.first().is_some_and(|byte| !byte.is_ascii_alphanumeric());
    }
    let stem = bytes(original.file_stem());
    let middle = other.strip_prefix(stem).and_then(|rest| rest.strip_suffix(&name[stem.len()..]));
    matches!(middle, Some([b'.' | b'-' | b'_', b'0'..=b'9', ..]))
}

/// The path without a trailing number or date: app.log for app.log.1 and app.log-20270101.
pub(crate) fn family(path: &Path) -> PathBuf {
    let name = bytes(path.file_name());
    let is_suffix = |byte: &u8| byte.is_ascii_digit() || b".-_".contains(byte);
    let kept = &name[..name.len() - name.iter().rev().take_while(|byte| is_suffix(byte)).count()];
    match name[kept.len()..] {
        [b'.', ..] => path.with_file_name(OsStr::from_bytes(kept)),
        // Without an extension before the number, worker-1 and worker-2 are different logs.
        [b'-' | b'_', ..] if kept.contains(&b'.') => path.with_file_name(OsStr::from_bytes(kept)),
        _ => path.to_owned(),
    }
}

fn bytes(name: Option<&OsStr>) -> &[u8] {
    name.unwrap_or_default().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_told_from_neighbours() {
        let related = |name: &str| is_rotation_of("d/app.log".as_ref(), name.as_ref());
        for name in
            ["app.log.1", "old/app.log-20270101", "app.log.bak", "app-2027.log", "app.1.log"]
        {
            assert!(related(name), "{name}");
        }
        for name in ["e/app.log", "app2.log", "app-error.log", "app.logs", "app-1.txt"] {
            assert!(!related(name), "{name}");
        }
    }

    #[test]
    fn a_family_shares_its_name() {
        for name in ["d/app.log", "d/app.log.12", "d/app.log-2027-01-01"] {
            assert_eq!(family(name.as_ref()), Path::new("d/app.log"));
        }
        assert_eq!(family("syslog.1".as_ref()), Path::new("syslog"));
        assert_eq!(family("worker-1".as_ref()), Path::new("worker-1"));
    }
}
