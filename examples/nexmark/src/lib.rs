//! Four queries of the Nexmark benchmark, over an auction site's streams of persons, auctions and
//! bids. Each has a job file of its name.

mod q1;
mod q3;
mod q5;
mod q8;

heddle::plugin! {
    map in_euros = q1::in_euros,
    map local_person = q3::local_person,
    map wanted_auction = q3::wanted_auction,
    stream suggest = q3::Suggest,
    map bid_auction = q5::bid_auction,
    windows count_bids = q5::CountBids,
    windows hottest = q5::Hottest,
    map person_name = q8::person_name,
    map auction_seller = q8::auction_seller,
    windows new_sellers = q8::NewSellers,
}
