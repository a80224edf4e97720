#include "distributed/checkpoint_ranks_test.cpp"
#include "distributed/failure_ranks_test.cpp"
#include "distributed/training_ranks_test.cpp"
