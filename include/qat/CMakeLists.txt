add_subdirectory(Dialect)
add_subdirectory(Placement)
add_subdirectory(Transforms)
add_subdirectory(Conversion)
