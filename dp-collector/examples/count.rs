//! A worker that counts each channel's records, until SIGINT or SIGTERM.
//!
//! ```text
//! cargo run -p dp-collector --example count -- 127.0.0.1:46803
//! ```

use dp_collector::group::{Batch, BoxError, CloseReason, Config, Place, Processor, Source, Worker};

struct Counter {
    place: Place,
    records: usize,
    bytes: usize,
}

impl Processor for Counter {
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        self.records += batch.count();
        self.bytes += batch.records().map(|record| record.data.len()).sum::<usize>();
        Ok(())
    }

    fn shutdown(&mut self, reason: CloseReason) -> Result<(), BoxError> {
        println!("{}: {} records, {} bytes ({reason:?})", self.place, self.records, self.bytes);
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("give the address of a collector's admin port")?;
    let config = Config::new(Source::collector(address), "count");
    let worker = Worker::with_factory(config, |channel| {
        Ok(Counter { place: channel.place().clone(), records: 0, bytes: 0 })
    })?;
    Ok(worker.run()?)
}
