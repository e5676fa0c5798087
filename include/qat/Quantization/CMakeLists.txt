add_subdirectory(Placement)
qat_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name QatQuantization)
