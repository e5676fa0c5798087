qat_tablegen(GraphInterface.td GraphInterface.h.inc -gen-op-interface-decls)
qat_tablegen(GraphInterface.td GraphInterface.cpp.inc -gen-op-interface-defs)
qat_tablegen(RoleInterface.td RoleInterface.h.inc -gen-op-interface-decls)
qat_tablegen(RoleInterface.td RoleInterface.cpp.inc -gen-op-interface-defs)
