mod lines;
mod shuffle;
