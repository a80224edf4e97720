// Suites that every device must pass, built for the GPU.

#include "save/budget_test.cpp"
#include "save/disk_test.cpp"
#include "save/save_test.cpp"
#include "schedule/random_graph_test.cpp"
#include "schedule/schedule_test.cpp"
#include "schedule/stream_test.cpp"
#include "train/advice_test.cpp"
#include "train/backward_test.cpp"
#include "train/threads_test.cpp"
#include "update/update_test.cpp"
