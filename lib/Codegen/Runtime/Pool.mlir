// The thread pool behind a context, on POSIX threads, and the test of the CPU.
// Api.mlir calls qat.cpu_fits, qat.claim and qat.lead, and the model calls
// qat.barrier.

// Threads, busy, stopping, status; dims, inputs, outputs and arena of the run;
// then, on cache lines of their own, the barrier's arrivals and its round; and
// the process that has the threads.
!team = !llvm.struct<(i64, i64, i64, i32, ptr, ptr, ptr, ptr, array<64 x i8>,
                      i64, array<120 x i8>, i64, array<116 x i8>, i32)>
// A sem_t, the pthread_t, the team, the thread's number and its own arena.
!worker = !llvm.struct<(array<8 x i64>, i64, ptr, i64, ptr, array<4 x i64>)>
!context = !llvm.struct<(!team, array<0 x !worker>)>

func.func private @calloc(i64, i64) -> !llvm.ptr
func.func private @malloc(i64) -> !llvm.ptr
func.func private @free(!llvm.ptr)
func.func private @getpid() -> i32
func.func private @sched_yield() -> i32
func.func private @sem_init(!llvm.ptr, i32, i32) -> i32
func.func private @sem_destroy(!llvm.ptr) -> i32
func.func private @sem_post(!llvm.ptr) -> i32
func.func private @sem_wait(!llvm.ptr) -> i32
func.func private @sem_trywait(!llvm.ptr) -> i32
func.func private @pthread_create(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
func.func private @pthread_join(i64, !llvm.ptr) -> i32

// 0 before the first test, then 1 for a CPU that fits and -1 for any other.
llvm.mlir.global private @qat.cpu_verdict(0 : i32) : i32

func.func private @qat.cpu_fits() -> i1 {
  %c0 = arith.constant 0 : i32
  %cache = llvm.mlir.addressof @qat.cpu_verdict : !llvm.ptr
  %cached = llvm.load %cache atomic monotonic {alignment = 4} : !llvm.ptr -> i32
  %untested = arith.cmpi eq, %cached, %c0 : i32
  %verdict = scf.if %untested -> i32 {
    %yes = arith.constant 1 : i32
    %no = arith.constant -1 : i32
    %words:4 = func.call @qat.read_cpu() : () -> (i32, i32, i32, i32)
    %fits = func.call @qat.has_features(%words#0, %words#1, %words#2, %words#3)
        : (i32, i32, i32, i32) -> i1
    %found = arith.select %fits, %yes, %no : i32
    llvm.store %found, %cache atomic monotonic {alignment = 4} : i32, !llvm.ptr
    scf.yield %found : i32
  } else {
    scf.yield %cached : i32
  }
  %result = arith.cmpi sgt, %verdict, %c0 : i32
  return %result : i1
}

// False in the child of a fork, which has the team's memory but not its threads.
func.func private @qat.has_threads(%team: !llvm.ptr) -> i1 {
  %field = llvm.getelementptr %team[0, 13] : (!llvm.ptr) -> !llvm.ptr, !team
  %owner = llvm.load %field : !llvm.ptr -> i32
  %process = call @getpid() : () -> i32
  %same = arith.cmpi eq, %owner, %process : i32
  return %same : i1
}

// Waits until all `threads` have arrived. It spins, since kernels are short,
// and then yields, in case there are more threads than cores.
func.func private @qat.barrier(%address: index, %threads: index) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %patience = arith.constant 512 : i64
  %count = arith.index_cast %threads : index to i64
  %others = arith.subi %count, %c1 : i64
  %shared = arith.cmpi sgt, %others, %c0 : i64
  scf.if %shared {
    %bits = arith.index_cast %address : index to i64
    %team = llvm.inttoptr %bits : i64 to !llvm.ptr
    %arrivals = llvm.getelementptr %team[0, 9] : (!llvm.ptr) -> !llvm.ptr, !team
    %rounds = llvm.getelementptr %team[0, 11] : (!llvm.ptr) -> !llvm.ptr, !team
    %round = llvm.load %rounds atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %earlier = llvm.atomicrmw add %arrivals, %c1 acq_rel : !llvm.ptr, i64
    %is_last = arith.cmpi eq, %earlier, %others : i64
    scf.if %is_last {
      llvm.store %c0, %arrivals atomic monotonic {alignment = 8} : i64, !llvm.ptr
      %next = arith.addi %round, %c1 : i64
      llvm.store %next, %rounds atomic release {alignment = 8} : i64, !llvm.ptr
    } else {
      scf.while (%spins = %c0) : (i64) -> i64 {
        %now = llvm.load %rounds atomic acquire {alignment = 8} : !llvm.ptr -> i64
        %waiting = arith.cmpi eq, %now, %round : i64
        scf.condition(%waiting) %spins : i64
      } do {
      ^bb0(%spins: i64):
        %patient = arith.cmpi slt, %spins, %patience : i64
        scf.if %patient {
          func.call @qat.pause() : () -> ()
        } else {
          func.call @sched_yield() : () -> i32
        }
        %more = arith.addi %spins, %c1 : i64
        scf.yield %more : i64
      }
    }
  }
  return
}

// Does one thread's share of the team's run, and waits for the others.
func.func private @qat.share(%team: !llvm.ptr, %thread: i64, %own_arena: !llvm.ptr) {
  %threads = llvm.load %team : !llvm.ptr -> i64
  %run = llvm.getelementptr %team[0, 4] : (!llvm.ptr) -> !llvm.ptr, !team
  %pointers = llvm.load %run : !llvm.ptr -> !llvm.array<4 x ptr>
  %dims = llvm.extractvalue %pointers[0] : !llvm.array<4 x ptr>
  %inputs = llvm.extractvalue %pointers[1] : !llvm.array<4 x ptr>
  %outputs = llvm.extractvalue %pointers[2] : !llvm.array<4 x ptr>
  %arena = llvm.extractvalue %pointers[3] : !llvm.array<4 x ptr>
  %status = call @qat.take_part(%team, %thread, %threads, %dims, %inputs, %outputs, %arena, %own_arena)
      : (!llvm.ptr, i64, i64, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  %worst = llvm.getelementptr %team[0, 3] : (!llvm.ptr) -> !llvm.ptr, !team
  llvm.atomicrmw max %worst, %status monotonic : !llvm.ptr, i32
  %bits = llvm.ptrtoint %team : !llvm.ptr to i64
  %address = arith.index_cast %bits : i64 to index
  %count = arith.index_cast %threads : i64 to index
  call @qat.barrier(%address, %count) : (index, index) -> ()
  return
}

// Polls for a moment, since runs tend to follow one another, and then sleeps.
func.func private @qat.await(%semaphore: !llvm.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %patience = arith.constant 8192 : i32
  scf.while (%polls = %c0) : (i32) -> i32 {
    %patient = arith.cmpi slt, %polls, %patience : i32
    %result = scf.if %patient -> i32 {
      func.call @qat.pause() : () -> ()
      %tried = func.call @sem_trywait(%semaphore) : (!llvm.ptr) -> i32
      scf.yield %tried : i32
    } else {
      %waited = func.call @sem_wait(%semaphore) : (!llvm.ptr) -> i32
      scf.yield %waited : i32
    }
    %again = arith.cmpi ne, %result, %c0 : i32
    scf.condition(%again) %polls : i32
  } do {
  ^bb0(%polls: i32):
    %more = arith.addi %polls, %c1 : i32
    scf.yield %more : i32
  }
  return
}

func.func private @qat.work(%worker: !llvm.ptr) -> !llvm.ptr {
  %c0 = arith.constant 0 : i64
  %team_field = llvm.getelementptr %worker[0, 2] : (!llvm.ptr) -> !llvm.ptr, !worker
  %thread_field = llvm.getelementptr %worker[0, 3] : (!llvm.ptr) -> !llvm.ptr, !worker
  %arena_field = llvm.getelementptr %worker[0, 4] : (!llvm.ptr) -> !llvm.ptr, !worker
  %team = llvm.load %team_field : !llvm.ptr -> !llvm.ptr
  %thread = llvm.load %thread_field : !llvm.ptr -> i64
  %block = llvm.load %arena_field : !llvm.ptr -> !llvm.ptr
  %own_arena = call @qat.find_arena(%block) : (!llvm.ptr) -> !llvm.ptr
  %stopping = llvm.getelementptr %team[0, 2] : (!llvm.ptr) -> !llvm.ptr, !team
  scf.while : () -> () {
    func.call @qat.await(%worker) : (!llvm.ptr) -> ()
    %stop = llvm.load %stopping : !llvm.ptr -> i64
    %go_on = arith.cmpi eq, %stop, %c0 : i64
    scf.condition(%go_on)
  } do {
    func.call @qat.share(%team, %thread, %own_arena) : (!llvm.ptr, i64, !llvm.ptr) -> ()
    scf.yield
  }
  %null = llvm.mlir.zero : !llvm.ptr
  return %null : !llvm.ptr
}

func.func private @qat.get_worker(%team: !llvm.ptr, %thread: i64) -> !llvm.ptr {
  %worker = llvm.getelementptr %team[0, 1, %thread] : (!llvm.ptr, i64) -> !llvm.ptr, !context
  return %worker : !llvm.ptr
}

func.func private @qat.wake_workers(%team: !llvm.ptr) {
  %c1 = arith.constant 1 : i64
  %threads = llvm.load %team : !llvm.ptr -> i64
  scf.for %thread = %c1 to %threads step %c1 : i64 {
    %worker = func.call @qat.get_worker(%team, %thread) : (!llvm.ptr, i64) -> !llvm.ptr
    func.call @sem_post(%worker) : (!llvm.ptr) -> i32
  }
  return
}

func.func private @qat.start_worker(%team: !llvm.ptr, %thread: i64) -> i1 {
  %c0 = arith.constant 0 : i32
  %false = arith.constant false
  %null = llvm.mlir.zero : !llvm.ptr
  %needed = call @qat.own_arena_bytes() : () -> i64
  %bytes = call @qat.block_bytes(%needed) : (i64) -> i64
  %block = call @malloc(%bytes) : (i64) -> !llvm.ptr
  %no_memory = call @qat.is_null(%block) : (!llvm.ptr) -> i1
  %started = scf.if %no_memory -> i1 {
    scf.yield %false : i1
  } else {
    %worker = func.call @qat.get_worker(%team, %thread) : (!llvm.ptr, i64) -> !llvm.ptr
    %handle = llvm.getelementptr %worker[0, 1] : (!llvm.ptr) -> !llvm.ptr, !worker
    %team_field = llvm.getelementptr %worker[0, 2] : (!llvm.ptr) -> !llvm.ptr, !worker
    %thread_field = llvm.getelementptr %worker[0, 3] : (!llvm.ptr) -> !llvm.ptr, !worker
    %arena_field = llvm.getelementptr %worker[0, 4] : (!llvm.ptr) -> !llvm.ptr, !worker
    llvm.store %team, %team_field : !llvm.ptr, !llvm.ptr
    llvm.store %thread, %thread_field : i64, !llvm.ptr
    llvm.store %block, %arena_field : !llvm.ptr, !llvm.ptr
    func.call @sem_init(%worker, %c0, %c0) : (!llvm.ptr, i32, i32) -> i32
    %work = func.constant @qat.work : (!llvm.ptr) -> !llvm.ptr
    %routine = builtin.unrealized_conversion_cast %work : (!llvm.ptr) -> !llvm.ptr to !llvm.ptr
    %error = func.call @pthread_create(%handle, %null, %routine, %worker)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
    %running = arith.cmpi eq, %error, %c0 : i32
    %unused = arith.select %running, %null, %block : !llvm.ptr
    func.call @free(%unused) : (!llvm.ptr) -> ()
    scf.yield %running : i1
  }
  return %started : i1
}

// If the system refuses a thread, the team is smaller than was asked for.
func.func @api.create(%wanted: i32) -> !llvm.ptr {
  %c1 = arith.constant 1 : i64
  %false = arith.constant false
  %null = llvm.mlir.zero : !llvm.ptr
  %wide = arith.extsi %wanted : i32 to i64
  %threads = arith.maxsi %wide, %c1 : i64
  %end = call @qat.get_worker(%null, %threads) : (!llvm.ptr, i64) -> !llvm.ptr
  %bytes = llvm.ptrtoint %end : !llvm.ptr to i64
  %team = call @calloc(%bytes, %c1) : (i64, i64) -> !llvm.ptr
  %no_memory = call @qat.is_null(%team) : (!llvm.ptr) -> i1
  scf.if %no_memory {
  } else {
    %started = scf.while (%thread = %c1) : (i64) -> i64 {
      %is_wanted = arith.cmpi slt, %thread, %threads : i64
      %running = scf.if %is_wanted -> i1 {
        %result = func.call @qat.start_worker(%team, %thread) : (!llvm.ptr, i64) -> i1
        scf.yield %result : i1
      } else {
        scf.yield %false : i1
      }
      scf.condition(%running) %thread : i64
    } do {
    ^bb0(%thread: i64):
      %next = arith.addi %thread, %c1 : i64
      scf.yield %next : i64
    }
    llvm.store %started, %team : i64, !llvm.ptr
    %owner = llvm.getelementptr %team[0, 13] : (!llvm.ptr) -> !llvm.ptr, !team
    %process = func.call @getpid() : () -> i32
    llvm.store %process, %owner : i32, !llvm.ptr
  }
  return %team : !llvm.ptr
}

func.func @api.destroy(%team: !llvm.ptr) {
  %c1 = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %absent = call @qat.is_null(%team) : (!llvm.ptr) -> i1
  scf.if %absent {
  } else {
    %stopping = llvm.getelementptr %team[0, 2] : (!llvm.ptr) -> !llvm.ptr, !team
    llvm.store %c1, %stopping : i64, !llvm.ptr
    %running = func.call @qat.has_threads(%team) : (!llvm.ptr) -> i1
    scf.if %running {
      func.call @qat.wake_workers(%team) : (!llvm.ptr) -> ()
    }
    %threads = llvm.load %team : !llvm.ptr -> i64
    scf.for %thread = %c1 to %threads step %c1 : i64 {
      %worker = func.call @qat.get_worker(%team, %thread) : (!llvm.ptr, i64) -> !llvm.ptr
      scf.if %running {
        %fields = llvm.getelementptr %worker[0, 1] : (!llvm.ptr) -> !llvm.ptr, !worker
        %handle = llvm.load %fields : !llvm.ptr -> i64
        func.call @pthread_join(%handle, %null) : (i64, !llvm.ptr) -> i32
        func.call @sem_destroy(%worker) : (!llvm.ptr) -> i32
      }
      %arena_field = llvm.getelementptr %worker[0, 4] : (!llvm.ptr) -> !llvm.ptr, !worker
      %block = llvm.load %arena_field : !llvm.ptr -> !llvm.ptr
      func.call @free(%block) : (!llvm.ptr) -> ()
    }
    func.call @free(%team) : (!llvm.ptr) -> ()
  }
  return
}

// Takes the team for one run, if it has workers and no other call holds it.
func.func private @qat.claim(%team: !llvm.ptr) -> i1 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %false = arith.constant false
  %threads = llvm.load %team : !llvm.ptr -> i64
  %has_workers = arith.cmpi sgt, %threads, %c1 : i64
  %running = scf.if %has_workers -> i1 {
    %here = func.call @qat.has_threads(%team) : (!llvm.ptr) -> i1
    scf.yield %here : i1
  } else {
    scf.yield %false : i1
  }
  %claimed = scf.if %running -> i1 {
    %busy = llvm.getelementptr %team[0, 1] : (!llvm.ptr) -> !llvm.ptr, !team
    %was_busy = llvm.atomicrmw xchg %busy, %c1 acquire : !llvm.ptr, i64
    %was_free = arith.cmpi eq, %was_busy, %c0 : i64
    scf.yield %was_free : i1
  } else {
    scf.yield %false : i1
  }
  return %claimed : i1
}

// Runs the model on a claimed team, and frees the team.
func.func private @qat.lead(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %arena: !llvm.ptr) -> i32 {
  %c0 = arith.constant 0 : i64
  %ok = arith.constant 0 : i32
  %busy = llvm.getelementptr %team[0, 1] : (!llvm.ptr) -> !llvm.ptr, !team
  %worst = llvm.getelementptr %team[0, 3] : (!llvm.ptr) -> !llvm.ptr, !team
  %dims_field = llvm.getelementptr %team[0, 4] : (!llvm.ptr) -> !llvm.ptr, !team
  %inputs_field = llvm.getelementptr %team[0, 5] : (!llvm.ptr) -> !llvm.ptr, !team
  %outputs_field = llvm.getelementptr %team[0, 6] : (!llvm.ptr) -> !llvm.ptr, !team
  %arena_field = llvm.getelementptr %team[0, 7] : (!llvm.ptr) -> !llvm.ptr, !team
  llvm.store %ok, %worst : i32, !llvm.ptr
  llvm.store %dims, %dims_field : !llvm.ptr, !llvm.ptr
  llvm.store %inputs, %inputs_field : !llvm.ptr, !llvm.ptr
  llvm.store %outputs, %outputs_field : !llvm.ptr, !llvm.ptr
  llvm.store %arena, %arena_field : !llvm.ptr, !llvm.ptr
  call @qat.wake_workers(%team) : (!llvm.ptr) -> ()
  call @qat.share(%team, %c0, %arena) : (!llvm.ptr, i64, !llvm.ptr) -> ()
  %status = llvm.load %worst : !llvm.ptr -> i32
  llvm.store %c0, %busy atomic release {alignment = 8} : i64, !llvm.ptr
  return %status : i32
}
