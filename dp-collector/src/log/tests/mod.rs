use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(super) struct Faults {
    fail_sync: AtomicBool,
}

impl Faults {
    pub(super) fn before_sync(&self) -> io::Result<()> {
        if self.fail_sync.load(Ordering::SeqCst) {
            Err(io::Error::other("sync failed"))
        } else {
            Ok(())
        }
    }
}
