//! Apache InLong DataProxy sender and server for Linux, on io_uring or epoll.
