//! Spreads channels evenly over members, moving as few as possible.

use super::coordinator::{ChannelSlot, Occupant, Seat};

/// Sets the assignee of every runnable channel, so that loads differ by at most one.
///
/// Members above the even share keep the odd channels, and only what is left above a member's
/// quota is taken away. No smaller number of moves can reach a balance.
pub(super) fn balance(seats: &mut [Seat], channels: &mut [ChannelSlot]) {
    let runnable = count_loads(seats, channels);
    let members = takers(seats).count();
    if members == 0 {
        return;
    }

    let (share, mut odd) = (runnable / members, runnable % members);
    takers(seats).for_each(|member| member.quota = share);
    for loaded in [true, false] {
        for member in takers(seats).filter(|member| (member.load > share) == loaded).take(odd) {
            member.quota += 1;
            odd -= 1;
        }
    }

    // A channel that has not reached its assignee yet is the cheaper one to take away.
    for spare_owned in [true, false] {
        for slot in channels.iter_mut().filter(|slot| slot.runnable) {
            let Some(member) = slot.assignee.and_then(|seat| seats[seat].0.as_mut()) else {
                continue;
            };
            let owned = slot.channel.is_open_at(member.client);
            if member.load > member.quota && !(spare_owned && owned) {
                member.load -= 1;
                slot.assignee = None;
            }
        }
    }

    // Dealing them out in turn spreads the partitions of one stream.
    let mut turns = (0..seats.len()).cycle();
    for slot in channels.iter_mut().filter(|slot| slot.runnable && slot.assignee.is_none()) {
        slot.assignee = turns.by_ref().take(seats.len()).find(|&seat| take_one(&mut seats[seat]));
    }
}

/// Frees the channels of members that take none, and returns how many channels are runnable.
fn count_loads(seats: &mut [Seat], channels: &mut [ChannelSlot]) -> usize {
    takers(seats).for_each(|member| member.load = 0);
    for slot in channels.iter_mut() {
        match slot.assignee.and_then(|seat| seats[seat].taker()) {
            Some(member) => member.load += usize::from(slot.runnable),
            None => slot.assignee = None,
        }
    }
    channels.iter().filter(|slot| slot.runnable).count()
}

fn takers(seats: &mut [Seat]) -> impl Iterator<Item = &mut Occupant> {
    seats.iter_mut().filter_map(Seat::taker)
}

fn take_one(seat: &mut Seat) -> bool {
    let room = seat.taker().filter(|member| member.load < member.quota);
    room.map(|member| member.load += 1).is_some()
}
