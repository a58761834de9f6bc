//! Prints the records that are sent to 127.0.0.1:46801.

use std::thread;

use dp_uring::receiver::{Queues, Receiver};
use dp_uring::server::Config;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queues = Queues { count: 4, ..Queues::default() };
    let receiver = Receiver::start(Config::new("127.0.0.1:46801".parse()?), queues)?;
    thread::scope(|scope| {
        for queue in receiver.queues() {
            scope.spawn(|| {
                while let Ok(batch) = queue.recv() {
                    for record in batch.records() {
                        println!("{}: {}", batch.stream(), record.data.escape_ascii());
                    }
                    batch.finish();
                }
            });
        }
    });
    Ok(())
}
